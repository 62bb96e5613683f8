// CASE A sum becomes a reduce block, and its initial value joins afterwards
func.func @f(%x: memref<?xf64>, %n: index, %s: f64) -> f64 {
  %r = affine.for %i = 0 to %n iter_args(%sum = %s) -> f64 {
    %v = affine.load %x[%i] : memref<?xf64>
    %less = arith.subf %sum, %v : f64
    affine.yield %less : f64
  }
  return %r : f64
}
// BECOMES
func.func @f(%x: memref<?xf64>, %n: index, %s: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %cst = arith.constant 0.0 : f64
  %sum = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%cst) -> f64 {
    %v = memref.load %x[%i] : memref<?xf64>
    %0 = arith.negf %v : f64
    scf.reduce(%0 : f64) {
    ^bb0(%lhs: f64, %rhs: f64):
      %1 = arith.addf %lhs, %rhs : f64
      scf.reduce.return %1 : f64
    }
  }
  %sum_1 = arith.addf %s, %sum : f64
  return %sum_1 : f64
}

// CASE Only the loop that carries no dependence becomes parallel
func.func @f(%a: memref<?x?xf64>, %n: index) {
  affine.for %i = 1 to %n {
    affine.for %j = 0 to %n {
      %above = affine.load %a[%i - 1, %j] : memref<?x?xf64>
      affine.store %above, %a[%i, %j] : memref<?x?xf64>
    }
  }
  return
}
// BECOMES
func.func @f(%a: memref<?x?xf64>, %n: index) {
  %c1 = arith.constant 1 : index
  %c0 = arith.constant 0 : index
  scf.for %i = %c1 to %n step %c1 {
    scf.parallel (%j) = (%c0) to (%n) step (%c1) {
      %0 = arith.subi %i, %c1 : index
      %above = memref.load %a[%0, %j] : memref<?x?xf64>
      memref.store %above, %a[%i, %j] : memref<?x?xf64>
    }
  }
  return
}
