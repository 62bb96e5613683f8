// CASE Perfectly nested parallel loops become one
func.func @f(%a: memref<?x?xf64>, %n: index, %s: f64) {
  affine.parallel (%i) = (0) to (symbol(%n)) {
    affine.parallel (%j) = (1) to (symbol(%n)) {
      affine.store %s, %a[%i, %j] : memref<?x?xf64>
    }
  }
  return
}
// BECOMES
func.func @f(%a: memref<?x?xf64>, %n: index, %s: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.parallel (%i, %j) = (%c0, %c1) to (%n, %n) step (%c1, %c1) {
    memref.store %s, %a[%i, %j] : memref<?x?xf64>
  }
  return
}

// CASE A triangle stays two loops
func.func @f(%a: memref<?x?xf64>, %n: index, %s: f64) {
  affine.parallel (%i) = (0) to (symbol(%n)) {
    affine.parallel (%j) = (0) to (%i) {
      affine.store %s, %a[%i, %j] : memref<?x?xf64>
    }
  }
  return
}
// BECOMES
func.func @f(%a: memref<?x?xf64>, %n: index, %s: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    scf.parallel (%j) = (%c0) to (%i) step (%c1) {
      memref.store %s, %a[%i, %j] : memref<?x?xf64>
    }
  }
  return
}
