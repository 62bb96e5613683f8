// CASE A loop is a test, a body and a jump back, and an `if` two blocks that meet
func.func @f(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %c0) -> index {
    %late = arith.cmpi sgt, %i, %c1 : index
    %next = scf.if %late -> index {
      %more = arith.addi %sum, %i : index
      scf.yield %more : index
    } else {
      scf.yield %sum : index
    }
    scf.yield %next : index
  }
  return %r : index
}
// BECOMES
func.func @f(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  cf.br ^bb1(%c0, %c0 : index, index)
^bb1(%i: index, %sum: index):
  %0 = arith.cmpi slt, %i, %n : index
  cf.cond_br %0, ^bb2, ^bb6(%sum : index)
^bb2:
  %late = arith.cmpi sgt, %i, %c1 : index
  cf.cond_br %late, ^bb3, ^bb4
^bb3:
  %more = arith.addi %sum, %i : index
  cf.br ^bb5(%more : index)
^bb4:
  cf.br ^bb5(%sum : index)
^bb5(%next: index):
  %1 = arith.addi %i, %c1 : index
  cf.br ^bb1(%1, %next : index, index)
^bb6(%sum_1: index):
  return %sum_1 : index
}
