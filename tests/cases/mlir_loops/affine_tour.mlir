#tile = affine_map<(i)[n] -> (i + 3, n)>
#corner = affine_set<(i, j)[n] : (i - j >= 0, n - i - 2 >= 0)>
func.func @tour(%a: memref<?x?xi32>, %out: memref<?xi32>, %n: index) -> (i32, f64, index) {
  %one = arith.constant 1 : i32
  %zero = arith.constant 0 : index
  affine.for %t = 0 to %n step 3 {
    affine.for %i = max affine_map<(t) -> (t, 1)>(%t) to min #tile(%t)[%n] {
      %x = affine.load %a[%i floordiv 2, (%i - 5) mod 4] : memref<?x?xi32>
      %y = affine.load %a[(%i - 2) ceildiv 3, symbol(%n) - %i - 1] : memref<?x?xi32>
      %z = arith.muli %x, %y : i32
      affine.store %z, %out[%i] : memref<?xi32>
    }
  }
  %sum, %most = affine.parallel (%i, %j) = (0, max(1, symbol(%n) - 4)) to (min(symbol(%n), 9), symbol(%n))
      step (2, 1) reduce ("addi", "maximumf") -> (i32, f64) {
    %v = affine.if #corner(%i, %j)[%n] -> i32 {
      %e = affine.load %a[%i, %j] : memref<?x?xi32>
      affine.yield %e : i32
    } else {
      affine.yield %one : i32
    }
    %f = arith.sitofp %v : i32 to f64
    affine.yield %v, %f : i32, f64
  }
  %count = affine.for %i = -3 to 4 iter_args(%c = %zero) -> index {
    %k = affine.apply affine_map<(i)[n] -> ((i * n) floordiv 4 + i mod 3)>(%i)[%n]
    %m = affine.min affine_map<(i) -> (i, 2)>(%i)
    %km = arith.muli %k, %m : index
    %d = arith.addi %c, %km : index
    affine.yield %d : index
  }
  return %sum, %most, %count : i32, f64, index
}
