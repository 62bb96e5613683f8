func.func @row_medians(%a: memref<?x?xf64>, %out: memref<?xf64>) -> memref<?x?xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %rows = memref.dim %a, %c0 : memref<?x?xf64>
  %cols = memref.dim %a, %c1 : memref<?x?xf64>
  %copy = memref.alloc(%rows, %cols) : memref<?x?xf64>
  memref.copy %a, %copy : memref<?x?xf64> to memref<?x?xf64>
  scf.parallel (%i) = (%c0) to (%rows) step (%c1) {
    %row = memref.alloca(%cols) : memref<?xf64>
    scf.for %j = %c0 to %cols step %c1 {
      %x = memref.load %copy[%i, %j] : memref<?x?xf64>
      func.call @insert(%row, %j, %x) : (memref<?xf64>, index, f64) -> ()
    }
    %middle = arith.divsi %cols, %c2 : index
    %median = memref.load %row[%middle] : memref<?xf64>
    memref.store %median, %out[%i] : memref<?xf64>
  }
  return %copy : memref<?x?xf64>
}

func.func private @insert(%sorted: memref<?xf64>, %count: index, %x: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %false = arith.constant false
  %place:2 = scf.while (%k = %count) : (index) -> (index, f64) {
    %inside = arith.cmpi ugt, %k, %c0 : index
    %go, %seen = scf.if %inside -> (i1, f64) {
      %before = arith.subi %k, %c1 : index
      %y = memref.load %sorted[%before] : memref<?xf64>
      %greater = arith.cmpf ogt, %y, %x : f64
      scf.yield %greater, %y : i1, f64
    } else {
      scf.yield %false, %x : i1, f64
    }
    scf.condition(%go) %k, %seen : index, f64
  } do {
  ^bb0(%k: index, %y: f64):
    memref.store %y, %sorted[%k] : memref<?xf64>
    %next = arith.subi %k, %c1 : index
    scf.yield %next : index
  }
  memref.store %x, %sorted[%place#0] : memref<?xf64>
  return
}
