func.func @choose(%c: i1, %n: index, %x: f64) -> (memref<?xf64>, memref<?xf64>, index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %first = memref.alloc(%n) : memref<?xf64>
  %chosen = scf.if %c -> memref<?xf64> {
    scf.yield %first : memref<?xf64>
  } else {
    %second = memref.alloc(%c2) : memref<?xf64>
    linalg.fill ins(%x : f64) outs(%second : memref<?xf64>)
    scf.yield %second : memref<?xf64>
  }
  %size = memref.dim %chosen, %c0 : memref<?xf64>
  return %first, %chosen, %size : memref<?xf64>, memref<?xf64>, index
}
