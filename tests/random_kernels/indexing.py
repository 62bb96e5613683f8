"""Draws computed subscripts for a `Generator`: those of gathers, and the targets of scatters."""

from scipy import sparse

from tests.random_kernels import oracle
from tests.random_kernels.expressions import Node, Picked, plain
from tests.random_kernels.operands import Operand, any_memory_layout, draw_layout

INDEX_TYPES = ["i8", "i8", "i4", "i2", "i1", "u1", "u4", "u8"]


def draw_pick(generator, scope):
    """A subscript in some indices of `scope`, for a dimension that is never empty."""
    random, sizes = generator.random, generator.sizes
    size, (i, *others) = max(1, random.choice([*sizes.values(), 2])), generator.some(scope, 1, 1, 2)
    index, kind = Node("index", value=i), random.randrange(12)
    if kind == 0 and sizes[i]:
        return Picked(_formula("%", _formula("+", index, 1), Node("len", value=i)), sizes[i])
    if kind == 1:
        return Picked(_formula("//", index, 2), sizes[i] // 2 + 1)
    if kind == 2:
        shifted = _formula(
            "+",
            _array(generator, size, [plain(i)], signed=True),
            Node("index", value=[*others, i][0]),
        )
        return Picked(_formula("%", shifted, size), size)
    if kind == 3 and others:
        (k,) = others
        numeral = _formula("+", _formula("*", index, Node("len", value=k)), Node("index", value=k))
        return Picked(numeral, max(1, sizes[i] * sizes[k]), digits=(i, k))
    if kind == 4:
        return Picked(_array(generator, size, [draw_pick(generator, scope)]), size)
    return Picked(_array(generator, size, [plain(each) for each in (i, *others)]), size)


def _formula(operator, left, right):
    return Node(operator, (left, right if isinstance(right, Node) else Node("number", value=right)))


def _array(generator, size, subscripts, signed=False):
    """A read of a new index array, whose values are below `size`."""
    random, name = generator.random, f"P{next(generator.numbers)}"
    dtype = random.choice(INDEX_TYPES[:5] if signed else INDEX_TYPES)
    shape = tuple(map(generator.room_for, subscripts))
    array = generator.rng.integers(0, min(size, 128), shape).astype(dtype)
    generator.operands[name] = Operand(any_memory_layout(random, array), array, is_index=True)
    if generator.chance(0.1):
        generator.operands[name] = Operand(sparse.coo_array(array), array, array != 0)
    return Node("read", value=name, subscripts=tuple(subscripts))


def draw_scattered(generator, free, assignment):
    """A target with computed subscripts, which between them use all the `free` indices."""
    random, subscripts = generator.random, []
    while not subscripts or any(not _uses(subscripts, index) for index in free):
        left = [index for index in free if not _uses(subscripts, index)]
        index = random.choice(left or free)
        if subscripts and generator.chance(0.5):
            subscripts.append(plain(index))
        elif generator.chance(0.15):
            shift = _formula(
                "+", _formula("*", Node("index", value=index), random.choice([1, 2])), 1
            )
            subscripts.append(Picked(shift, 0, digits=(index,)))
        else:
            subscripts.append(draw_pick(generator, left if generator.chance(0.7) else free))
    if len(subscripts) < 3 and generator.chance(0.2):
        subscripts.append(plain(random.choice(free)))
    random.shuffle(subscripts)
    known = {name: (operand.array, operand.stored) for name, operand in generator.operands.items()}
    shape = oracle.least_shape(subscripts, generator.sizes, known)
    name = _declared(generator, shape, [isinstance(s, Picked) for s in subscripts], assignment)
    return Node("read", value=name, subscripts=tuple(subscripts))


def _uses(subscripts, index):
    return any(index in subscript.indices for subscript in subscripts)


def _declared(generator, least, are_picked, assignment):
    """The name of a target that is supplied, or has a declared shape, or else the `least` one."""
    random, is_roomy = generator.random, generator.chance(0.5)
    spare = (random.randrange(3) * is_roomy * is_picked for is_picked in are_picked)
    shape = tuple(size + more for size, more in zip(least, spare))
    if assignment != "=" and generator.chance(0.5):
        return generator.new_operand(shape)
    name, layout = f"R{next(generator.numbers)}", draw_layout(random, shape, generator.fills)
    spelling = random.choice(["", "", "dense", layout.spelling, layout.spelling])
    sizes = random.choice(["x".join(map(str, shape)), str(list(shape))]) * is_roomy
    generator.shapes[name], generator.results[name] = shape, (f"{spelling} {sizes}".strip(), "")
    generator.scattered[name] = shape, layout.fill if "fill=" in spelling else None
    return name
