// CASE The reduce block moves into the loop's body
func.func @f(%x: memref<?xf64>, %n: index, %s: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %most = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%s) -> f64 {
    %v = memref.load %x[%i] : memref<?xf64>
    scf.reduce(%v : f64) {
    ^bb0(%a: f64, %b: f64):
      %r = arith.maximumf %a, %b : f64
      scf.reduce.return %r : f64
    }
  }
  return %most : f64
}
// BECOMES
func.func @f(%x: memref<?xf64>, %n: index, %s: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %s_1 = scf.for %i = %c0 to %n step %c1 iter_args(%s_2 = %s) -> (f64) {
    %v = memref.load %x[%i] : memref<?xf64>
    %0 = arith.maximumf %s_2, %v : f64
    scf.yield %0 : f64
  }
  return %s_1 : f64
}
