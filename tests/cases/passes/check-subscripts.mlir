// CASE A linear subscript is checked once, before its loop, and a loaded one each time
func.func @f(%at: memref<?xindex>, %y: memref<?xf64>, %n: index, %s: f64) {
  affine.for %i = 0 to %n {
    %j = affine.load %at[%i] : memref<?xindex>
    memref.store %s, %y[%j] : memref<?xf64>
  }
  return
}
// BECOMES
func.func @f(%at: memref<?xi64>, %y: memref<?xf64>, %n: index, %s: f64) {
  %c1 = arith.constant 1 : index
  %c-1 = arith.constant -1 : index
  %c0 = arith.constant 0 : index
  %0 = arith.addi %n, %c-1 : index
  %1 = memref.dim %at, %c0 : memref<?xi64>
  %2 = arith.cmpi sge, %c0, %n : index
  %3 = arith.cmpi ult, %0, %1 : index
  %4 = arith.ori %2, %3 : i1
  cf.assert %4, "a subscript of at is out of range"
  scf.for %i = %c0 to %n step %c1 {
    %5 = memref.load %at[%i] : memref<?xi64>
    %j = arith.index_cast %5 : i64 to index
    %6 = arith.index_cast %5 : i64 to index
    %7 = memref.dim %y, %c0 : memref<?xf64>
    %8 = arith.cmpi ult, %6, %7 : index
    cf.assert %8, "a subscript of y is out of range"
    memref.store %s, %y[%j] : memref<?xf64>
  }
  return
}
