// A function for each operation on tensors that the cases in tests/cases/mlir leave out.
#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#CSF = #sparse_tensor.encoding<{ map = (i, j, k) -> (i : compressed, j : compressed, k : compressed) }>
#Loose = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : loose_compressed) }>
!M = tensor<?x?xi32, #CSR>
!D = tensor<?x?xi32>
!V = tensor<?xi32>
#rows = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
  iterator_types = ["parallel", "reduction"]
}

func.func private @blank(%a: !M) -> !M {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %a, %c0 : !M
  %0 = tensor.empty(%rows, %rows) : !M
  return %0 : !M
}

func.func @min_plus(%a: !M) -> !M {
  %far = arith.constant 0x7FFFFFFF : i32
  %blank = call @blank(%a) : (!M) -> !M
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %a : !M, !M) outs(%blank : !M) {
  ^bb0(%x: i32, %y: i32, %best: i32):
    %path = sparse_tensor.binary %x, %y : i32, i32 to i32
      overlap = { ^bb0(%p: i32, %q: i32): %s = arith.addi %p, %q : i32 sparse_tensor.yield %s : i32 }
      left = {} right = {}
    %least = sparse_tensor.reduce %path, %best, %far : i32 {
    ^bb0(%p: i32, %q: i32):
      %less = arith.cmpi slt, %p, %q : i32
      %s = arith.select %less, %p, %q : i32
      sparse_tensor.yield %s : i32
    }
    linalg.yield %least : i32
  } -> !M
  return %0 : !M
}

func.func @bits(%a: !M, %v: !V) -> (!V, !V, !V) {
  %or = linalg.reduce { arith.ori } ins(%a : !M) outs(%v : !V) dimensions = [1]
  %xor = linalg.reduce { arith.xori } ins(%a : !M) outs(%v : !V) dimensions = [1]
  %most = linalg.reduce ins(%a : !M) outs(%v : !V) dimensions = [1] (%x: i32, %old: i32) {
    %0 = arith.maxui %x, %old : i32
    linalg.yield %0 : i32
  }
  return %or, %xor, %most : !V, !V, !V
}

// The product wraps before it is shifted.
func.func @wrapping(%a: !M, %v: !V) -> !V {
  %big = arith.constant 1000000007 : i32
  %three = arith.constant 3 : i32
  %0 = linalg.generic #rows ins(%a : !M) outs(%v : !V) {
  ^bb0(%x: i32, %old: i32):
    %1 = arith.muli %x, %big overflow<none> : i32
    %2 = arith.shrsi %1, %three : i32
    %3 = arith.subi %old, %2 : i32
    linalg.yield %3 : i32
  } -> !V
  return %0 : !V
}

// The subscript is out of range where the `if` does not read it.
func.func @lookup(%a: !M, %v: !V) -> !V {
  %zero = arith.constant 0 : i32
  %c0 = arith.constant 0 : index
  %0 = linalg.generic #rows ins(%a : !M) outs(%v : !V) {
  ^bb0(%x: i32, %old: i32):
    %at = arith.index_cast %x : i32 to index
    %size = tensor.dim %v, %c0 : !V
    %inside = arith.cmpi ult, %at, %size : index
    %1 = scf.if %inside -> i32 {
      %found = tensor.extract %v[%at] : !V
      %2 = arith.addi %old, %found : i32
      scf.yield %2 : i32
    } else {
      scf.yield %old : i32
    }
    linalg.yield %1 : i32
  } -> !V
  return %0 : !V
}

func.func @reshapes(%a: !M) -> (tensor<?x?x2xi32, #CSF>, !M, tensor<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %m = tensor.dim %a, %c0 : !M
  %n = tensor.dim %a, %c1 : !M
  %half = arith.divui %n, %c2 : index
  %cube = tensor.expand_shape %a [[0], [1, 2]] output_shape [%m, %half, 2] : !M into tensor<?x?x2xi32, #CSF>
  %shape = tensor.from_elements %n, %m : tensor<2xindex>
  %other = tensor.reshape %a(%shape) : (!M, tensor<2xindex>) -> !M
  %full = sparse_tensor.convert %a : !M to !D
  %flat = tensor.collapse_shape %full [[0, 1]] : !D into tensor<?xi32>
  return %cube, %other, %flat : tensor<?x?x2xi32, #CSF>, !M, tensor<?xi32>
}

func.func @pieces(%a: !M, %from: index) -> (!V, !M, !D) {
  %nine = arith.constant 9 : i32
  %row = tensor.extract_slice %a[%from, 0] [1, 2] [1, 3] : !M to tensor<2xi32>
  %any = tensor.cast %row : tensor<2xi32> to !V
  %fixed = tensor.cast %a : !M to tensor<3x4xi32, #CSR>
  %twice = sparse_tensor.concatenate %fixed, %fixed {dimension = 1 : index}
      : tensor<3x4xi32, #CSR>, tensor<3x4xi32, #CSR> to !M
  %framed = tensor.pad %a low[1, 0] high[0, %from] {
  ^bb0(%i: index, %j: index):
    tensor.yield %nine : i32
  } : !M to !D
  return %any, %twice, %framed : !V, !M, !D
}

func.func @constants(%a: tensor<3x4xi32, #Loose>) -> (tensor<3x2xi32>, tensor<3x4xi32>, index) {
  %c1 = arith.constant 1 : index
  %seven = arith.constant 7 : i32
  %b = arith.constant sparse<[[0, 1], [3, 0]], [10, 100]> : tensor<4x2xi32>
  %start = arith.constant dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>
  %product = linalg.matmul ins(%a, %b : tensor<3x4xi32, #Loose>, tensor<4x2xi32>)
      outs(%start : tensor<3x2xi32>) -> tensor<3x2xi32>
  %full = sparse_tensor.convert %a : tensor<3x4xi32, #Loose> to tensor<3x4xi32>
  %square = arith.muli %full, %full : tensor<3x4xi32>
  %marked = tensor.insert %seven into %square[%c1, %c1] : tensor<3x4xi32>
  %count = sparse_tensor.number_of_entries %a : tensor<3x4xi32, #Loose>
  return %product, %marked, %count : tensor<3x2xi32>, tensor<3x4xi32>, index
}

func.func @pool(%image: tensor<1x?x?x1xi32>, %best: tensor<1x?x?x1xi32>) -> tensor<1x?x?x1xi32> {
  %window = tensor.empty() : tensor<2x2xi32>
  %0 = linalg.pooling_nhwc_max {strides = dense<[1, 2]> : tensor<2xi64>}
      ins(%image, %window : tensor<1x?x?x1xi32>, tensor<2x2xi32>)
      outs(%best : tensor<1x?x?x1xi32>) -> tensor<1x?x?x1xi32>
  return %0 : tensor<1x?x?x1xi32>
}
