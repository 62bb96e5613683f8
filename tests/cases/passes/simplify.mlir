// CASE Equal operations are shared, and so are loads from an array that nothing writes
func.func @f(%x: memref<?xi64>, %y: memref<?xi64>, %n: index) -> (i64, i64, index, index) {
  %c3 = arith.constant 3 : index
  %a = memref.load %x[%n] : memref<?xi64>
  %b = memref.load %y[%n] : memref<?xi64>
  %sum = arith.addi %a, %b : i64
  memref.store %sum, %y[%n] : memref<?xi64>
  %a2 = memref.load %x[%n] : memref<?xi64>
  %b2 = memref.load %y[%n] : memref<?xi64>
  %p = arith.muli %n, %c3 : index
  %q = arith.muli %c3, %n : index
  return %a2, %b2, %p, %q : i64, i64, index, index
}
// BECOMES
func.func @f(%x: memref<?xi64>, %y: memref<?xi64>, %n: index) -> (i64, i64, index, index) {
  %c3 = arith.constant 3 : index
  %a = memref.load %x[%n] : memref<?xi64>
  %b = memref.load %y[%n] : memref<?xi64>
  %sum = arith.addi %a, %b : i64
  memref.store %sum, %y[%n] : memref<?xi64>
  %b2 = memref.load %y[%n] : memref<?xi64>
  %p = arith.muli %n, %c3 : index
  return %a, %b2, %p, %p : i64, i64, index, index
}

// CASE Arithmetic leaves every loop that it can, but a load or a division may trap, and stays
func.func @f(%x: memref<?xi64>, %y: memref<?xi64>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  scf.for %i = %c0 to %n step %c1 {
    scf.for %j = %c0 to %n step %c1 {
      %square = arith.muli %n, %n : index
      %row = arith.addi %square, %i : index
      %at = arith.addi %row, %j : index
      %third = arith.divsi %n, %c3 : index
      %v = memref.load %x[%third] : memref<?xi64>
      memref.store %v, %y[%at] : memref<?xi64>
    }
  }
  return
}
// BECOMES
func.func @f(%x: memref<?xi64>, %y: memref<?xi64>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %square = arith.muli %n, %n : index
  scf.for %i = %c0 to %n step %c1 {
    %row = arith.addi %square, %i : index
    scf.for %j = %c0 to %n step %c1 {
      %at = arith.addi %row, %j : index
      %third = arith.divsi %n, %c3 : index
      %v = memref.load %x[%third] : memref<?xi64>
      memref.store %v, %y[%at] : memref<?xi64>
    }
  }
  return
}

// CASE Whatever no result and no store needs is removed, even one reduction of two
func.func @f(%x: memref<?xi64>, %n: index, %s: i64) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %small = arith.cmpi slt, %n, %c1 : index
  %chosen = scf.if %small -> i64 {
    %v = memref.load %x[%c1] : memref<?xi64>
    scf.yield %v : i64
  } else {
    scf.yield %s : i64
  }
  %unused = memref.alloc(%n) : memref<?xf64>
  %zero = scf.while (%k = %n) : (index) -> index {
    %more = arith.cmpi sgt, %k, %c0 : index
    scf.condition(%more) %k : index
  } do {
  ^bb0(%k: index):
    %less = arith.subi %k, %c1 : index
    scf.yield %less : index
  }
  %product = scf.for %i = %c0 to %n step %c1 iter_args(%p = %n) -> index {
    %next = arith.muli %p, %i : index
    scf.yield %next : index
  }
  %sum, %last = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%s, %c0) -> (i64, index) {
    %v = memref.load %x[%i] : memref<?xi64>
    scf.reduce(%v, %i : i64, index) {
    ^bb0(%a: i64, %b: i64):
      %r = arith.addi %a, %b : i64
      scf.reduce.return %r : i64
    }, {
    ^bb0(%a: index, %b: index):
      %r = arith.maxsi %a, %b : index
      scf.reduce.return %r : index
    }
  }
  return %last : index
}
// BECOMES
func.func @f(%x: memref<?xi64>, %n: index, %s: i64) -> index {
  %c1 = arith.constant 1 : index
  %c0 = arith.constant 0 : index
  %last = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%c0) -> index {
    scf.reduce(%i : index) {
    ^bb0(%lhs: index, %rhs: index):
      %0 = arith.maxsi %lhs, %rhs : index
      scf.reduce.return %0 : index
    }
  }
  return %last : index
}

// CASE A value that is handed unchanged through nested loops is not carried
func.func @f(%y: memref<?xi64>, %n: index, %s: i64) -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %s) -> i64 {
    %inner = scf.for %j = %c0 to %i step %c1 iter_args(%b = %a) -> i64 {
      %square = arith.muli %b, %b : i64
      memref.store %square, %y[%j] : memref<?xi64>
      %first = arith.cmpi slt, %j, %c1 : index
      %same = scf.if %first -> i64 {
        scf.yield %b : i64
      } else {
        scf.yield %b : i64
      }
      scf.yield %same : i64
    }
    scf.yield %inner : i64
  }
  return %r : i64
}
// BECOMES
func.func @f(%y: memref<?xi64>, %n: index, %s: i64) -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %square = arith.muli %s, %s : i64
  scf.for %i = %c0 to %n step %c1 {
    scf.for %j = %c0 to %i step %c1 {
      memref.store %square, %y[%j] : memref<?xi64>
    }
  }
  return %s : i64
}

// CASE A count over two loops needs neither
func.func @f(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %count = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0) -> index {
    %inner = scf.for %j = %c0 to %n step %c1 iter_args(%b = %a) -> index {
      %more = arith.addi %b, %c1 : index
      scf.yield %more : index
    }
    scf.yield %inner : index
  }
  return %count : index
}
// BECOMES
func.func @f(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %0 = arith.maxsi %n, %c0 : index
  %a = arith.muli %0, %0 : index
  return %a : index
}

// CASE A sum of floats and a cursor keep their loop
func.func @f(%y: memref<?xf64>, %n: index, %s: f64) -> (f64, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %s, %cursor = %n) -> (f64, index) {
    memref.store %s, %y[%cursor] : memref<?xf64>
    %more = arith.addf %total, %s : f64
    %next = arith.addi %cursor, %c1 : index
    scf.yield %more, %next : f64, index
  }
  return %r#0, %r#1 : f64, index
}
// BECOMES
func.func @f(%y: memref<?xf64>, %n: index, %s: f64) -> (f64, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %total, %cursor = scf.for %i = %c0 to %n step %c1 iter_args(%total_1 = %s, %cursor_1 = %n) -> (f64, index) {
    memref.store %s, %y[%cursor_1] : memref<?xf64>
    %more = arith.addf %total_1, %s : f64
    %next = arith.addi %cursor_1, %c1 : index
    scf.yield %more, %next : f64, index
  }
  return %total, %cursor : f64, index
}

// CASE Inside a loop, its range is known not to be empty
func.func @f(%y: memref<?xi64>, %m: index, %n: index) -> i1 {
  %c1 = arith.constant 1 : index
  %runs = arith.cmpi slt, %m, %n : index
  scf.for %i = %m to %n step %c1 {
    %at = arith.select %runs, %i, %c1 : index
    %v = memref.load %y[%at] : memref<?xi64>
    memref.store %v, %y[%c1] : memref<?xi64>
  }
  return %runs : i1
}
// BECOMES
func.func @f(%y: memref<?xi64>, %m: index, %n: index) -> i1 {
  %c1 = arith.constant 1 : index
  %runs = arith.cmpi slt, %m, %n : index
  scf.for %i = %m to %n step %c1 {
    %v = memref.load %y[%i] : memref<?xi64>
    memref.store %v, %y[%c1] : memref<?xi64>
  }
  return %runs : i1
}
