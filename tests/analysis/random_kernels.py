"""Seeded random kernels in the language of dialect.inc, and launches of them.

A kernel's `wildness` says how often it leaves plain linear arithmetic. Tame kernels get tight
bands, in which a small mistake shows, and wild ones reach the rare paths of the analysis.
"""

import contextlib
import random

from tests.analysis.recorder import Launch

WIDE_TYPES = ("int", "uint", "long", "ulong")
NARROW_TYPES = ("schar", "uchar", "short", "ushort")
EXTREMES = (127, 128, 255, 256, 1000, 32767, 65535, 65537, 2**24, 2**30, 2**31 - 1, -(2**31) + 1)
DIVISORS = (2, 3, 4, 5, 6, 7, 8, 10, 14, 16, 19, 100, 641, -2, -3, -7)
MASKS = (1, 3, 7, 15, 255, 6, 12, 0x55, -2, -4, -8, -16, 0x7FFFFFFF)
ARGUMENTS = ("n", "n", "n", "m", "m", "u", "w", "h", "s.width", "s.margin", "s.pitch")


class Writer:
    """Writes one kernel, with its helper functions."""

    def __init__(self, name, seed):
        self.name = name
        self.random = random.Random(seed)
        self.dimensions = self.pick(1, 1, 1, 2, 2, 3)
        self.wildness = self.pick(0.03, 0.1, 0.1, 0.25, 0.5)
        self.accumulation = self.pick("sum", "sum", "min", "max")
        self.functions, self.lines = [], []
        self.numbers, self.variables, self.pointers = [], [], ["a", "b", "c"]
        self.arguments, self.leave = ARGUMENTS, "return;"
        self.names = self.depth = self.loops = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def is_wild(self):
        return self.chance(self.wildness)

    def fresh(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def say(self, line):
        self.lines.append("    " * (self.depth + 1) + line)

    # ---- Expressions

    def type(self):
        return self.pick(*WIDE_TYPES) if self.chance(0.3) else "int"

    def constant(self):
        return f"({self.pick(*EXTREMES) if self.is_wild() else self.random.randint(-3, 9)})"

    def uniform(self):
        return self.pick(*self.arguments) if self.chance(0.6) else str(self.random.randint(1, 9))

    def id(self):
        d = self.random.randrange(self.dimensions)
        if self.chance(0.15):
            return f"((uint)GROUP_ID({d}) * (uint)LOCAL_SIZE({d}) + (uint)LOCAL_ID({d}))"
        kind = self.pick(*["GLOBAL_ID"] * 4, "LOCAL_ID", "GROUP_ID", "LOCAL_SIZE", "GROUP_COUNT")
        return f"(({self.type()}){kind}({d}))"

    def leaf(self):
        if self.chance(0.65):
            return self.pick(*self.numbers[-4:], *self.numbers)
        return self.pick(self.constant, self.uniform, self.id)()

    def number(self, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.leaf()
        t, x, y = self.type(), self.number(depth - 1), self.number(depth - 1)
        if self.is_wild():
            return self.wild_number(t, x, y)
        divisor = self.pick(self.pick(*DIVISORS[:8]), self.uniform())
        return self.pick(
            f"ADD({t}, {x}, {y})",
            f"ADD({t}, {x}, {self.constant()})",
            f"SUB({t}, {x}, {y})",
            f"MUL({t}, {x}, {self.uniform()})",
            f"ADD({t}, MUL({t}, {x}, {self.uniform()}), {y})",
            f"{self.pick('MIN', 'MAX')}({t}, {x}, {y})",
            f"CLAMP({t}, {x}, 0, {self.uniform()})",
            f"{self.pick('DIV', 'REM')}({t}, {x}, {divisor})",
            f"({self.condition(depth - 1)} ? ({t}){x} : ({t}){y})",
        )

    def wild_number(self, t, x, y):
        unsigned, distance = self.pick("uint", "ulong"), self.pick(1, 2, 3, 5, 8, 16, 24, 31)
        return self.pick(
            f"(({self.pick(*NARROW_TYPES, *WIDE_TYPES)}){x})",
            f"(({self.pick(*NARROW_TYPES)})MUL(uint, {x}, {self.pick(3, 37, 100, 5000)}))",
            f"(({t})MUL({unsigned}, {x}, {self.pick(*EXTREMES)}))",
            f"(({t})ADD({unsigned}, {x}, {self.pick(*EXTREMES)}))",
            f"MUL({t}, {x}, {y})",
            f"{self.pick('DIV', 'REM')}({t}, {x}, {self.pick(*DIVISORS)})",
            f"{self.pick('DIV', 'REM')}({t}, {x}, ({y} | 1))",
            f"(({t}){x} {self.pick('&', '&', '|', '^')} ({t})({self.pick(*MASKS)}))",
            f"(({t}){x} {self.pick('&', '|', '^')} ({t}){y})",
            f"(({t}){x} >> {self.pick(distance, f'({y} & 7)')})",
            f"(({t})(({unsigned}){x} << {self.pick(distance, f'({y} & 7)')}))",
            f"(({t})(({unsigned}){x} << 3 | ({y} & 7)))",
            f"(({t})(({unsigned}){x} & ~0x3cu | ({unsigned}){y} << 2 & 0x3cu))",
            f"(~({t}){x})",
            f"ABS({x})",
            f"MAD24({x}, {self.uniform()}, {y})",
            f"MUL_HI({x}, {self.pick(y, '0x55555556u', '0xcccccccdu', '0x80000001u')})",
            f"MUL({t}, {self.condition(0)}, {x})",
            f"TABLE[{x} & {self.pick(1, 3, 7)}]",
            f"((int)((float)({x} & 255) * 0.5f))",
            *[f"(({self.pick('int', 'long')}){self.real(2)})"] * 3,
        )

    def real(self, depth):
        """A float or a double that is far from overflowing, and mostly known from arguments."""
        t = self.pick("float", "float", "double")
        if depth == 0:
            some = self.pick(self.uniform(), self.uniform(), self.leaf())
            constant = self.pick("0.25f", "1.5f", "3.0f", "-2.3f", "0.1")
            return f"({t}){self.pick(f'((int){some} % 50)', f'(((uint){some} & 7) + 1)', constant)}"
        x, y = (f"({t}){self.real(self.random.randrange(depth))}" for _ in range(2))
        return self.pick(
            *(f"({x} {operator} {y})" for operator in "+-*"),
            f"({x} / (fabs({y}) + 0.5f))",
            f"(-{x})",
            f"sqrt(fabs({x}))",
            f"{self.pick('fmin', 'fmax')}({x}, {y})",
            f"{self.pick('ceil', 'floor', 'round', 'trunc', 'rint')}({x})",
        )

    def condition(self, depth=1):
        if depth and self.chance(0.3):
            joint = self.pick("&&", "&&", "||", "||", "!=", "&")
            return f"({self.condition(depth - 1)} {joint} {self.condition(depth - 1)})"
        if depth and self.chance(0.1):
            lanes = ", ".join(f"(int){self.number(0)}" for _ in range(4))
            return f"{self.pick('ANY', 'ALL')}_LESS({lanes})"
        t, relation = self.type(), self.pick("<", "<", "<=", ">", ">=", ">=", "==", "!=")
        other = self.pick(self.uniform(), self.uniform(), self.leaf())
        return f"(({t}){self.number(depth)} {relation} ({t}){other})"

    def place(self):
        return f"{self.pick(*self.pointers)}, {self.number()}"

    # ---- Statements

    @contextlib.contextmanager
    def scope(self, opening, closing="}", is_loop=False):
        before = [list(each) for each in (self.numbers, self.variables, self.pointers)]
        self.say(opening + " TICK" * is_loop)
        self.depth += 1
        self.loops += is_loop
        yield
        self.loops -= is_loop
        self.depth -= 1
        self.say(closing)
        self.numbers, self.variables, self.pointers = before

    def declare(self, value, t=None):
        name, t = self.fresh("v"), t or self.type()
        self.say(f"{t} {name} = {value};")
        self.numbers.append(name)
        self.variables.append(name)
        return name

    def block(self, most=3):
        for _ in range(self.random.randint(1, most)):
            simple = [self.access] * 4 + [self.define, self.assign, self.assign, self.jump]
            nested = [self.branch, self.branch, self.loop, self.loop] * (self.depth < 3)
            rare = [self.point, self.point, self.pass_through_memory, self.atomic]
            rare += [self.call, self.switch, self.mirror] * (self.depth < 2)
            self.pick(*(rare if self.chance(0.1 + self.wildness / 3) else simple + nested))()

    def define(self):
        self.declare(self.number(), self.pick(*NARROW_TYPES) if self.is_wild() else None)

    def assign(self):
        if not self.variables:
            self.define()
            return
        name = self.pick(*self.variables)
        step = f"ADD({self.type()}, {name}, {self.pick(self.uniform(), self.constant())})"
        self.say(f"{name} = {self.pick(step, self.number())};")

    def access(self):
        kind = self.pick(*["LOAD"] * 4, *["STORE"] * 4, "LOAD4", "STORE4", "STORE3")
        if kind == "LOAD" and self.is_wild():
            self.say(f"KEEP({self.declare(f'LOAD({self.place()})', 'int')});")
        elif kind == "LOAD":
            self.say(f"KEEP(LOAD({self.place()}));")
        elif kind == "STORE":
            self.say(f"STORE({self.place()});")
        else:
            # CUDA's vectors must be aligned, and a parameter is.
            self.say(f"{kind}({self.pick('a', 'b', 'c')}, (long){self.number()});")

    def atomic(self):
        way = self.pick("sum", "min", "max", "swap") if self.chance(0.2) else self.accumulation
        update = f"ATOMIC_{way}({self.pick('total', 'total', *self.pointers[:1])}, {self.number()})"
        self.say(f"KEEP(LOAD(b, USED({update}) & 7));" if self.chance(0.2) else f"{update};")

    def jump(self):
        ways = [self.leave] + ["break;", "break;", "continue;"] * bool(self.loops)
        self.say(f"if ({self.condition()}) {self.pick(*ways)}")

    def branch(self):
        with self.scope(f"if ({self.condition()}) {{"):
            self.block()
        if self.chance(0.5):
            with self.scope("else {"):
                self.block(2)

    def mirror(self):
        name, end = self.declare(self.number(1), "int"), f"(int){self.uniform()}"
        with self.scope(f"while ({name} < 0 || {name} >= {end}) {{", is_loop=True):
            if self.chance(0.3):
                self.access()
            inward = f"SUB(int, MUL(int, 2, {end}), ADD(int, {name}, 1))"
            self.say(f"{name} = {name} < 0 ? SUB(int, 0, {name}) : {inward};")

    def switch(self):
        with self.scope(f"switch ((int){self.number(1)}) {{"):
            for label in [*(f"case {k}" for k in self.random.sample(range(-1, 6), 3)), "default"]:
                with self.scope(f"{label}: {{", self.pick("} break;", "} break;", "}")):
                    self.block(1)

    def loop(self):
        k, t = self.fresh("k"), self.type()
        start = self.pick("0", "0", self.leaf(), self.number(1))
        count = self.pick(self.uniform(), self.uniform(), f"({self.leaf()} & 7)")
        end = self.pick(f"ADD({t}, {start}, {count})", self.uniform(), self.leaf())
        step = self.pick(1, 1, 1, 2, 3, self.uniform(), "LOCAL_SIZE(0)", "GLOBAL_SIZE(0)")
        relation, narrow = self.pick("<", "<", "<="), self.pick(*NARROW_TYPES)
        rising = f"for ({t} {k} = {start}; {k} {relation} ({t}){end}; {k} = ADD({t}, {k}, {step}))"
        even_end = f"ADD({t}, {start}, MUL({t}, {count}, 2))"
        heads = [
            *[rising] * 4,
            f"for (int {k} = {end}; {k} >= (int){start}; {k} = SUB(int, {k}, {step}))",
            f"for ({t} {k} = {start}; {k} != {even_end}; {k} = ADD({t}, {k}, {self.pick(1, 2)}))",
            f"for (int {k} = -{self.pick(1, 2, 'm')}; {k} <= {self.pick(1, 2, 'm')}; {k}++)",
        ]
        wild_heads = [
            f"for ({narrow} {k} = {start}; {k} != ({narrow}){end}; {k} = ADD(int, {k}, 1))",
            f"for (int {k} = {start}; {k} < (int){end}; {k} = (int)((long){k} + {step}))",
            f"for (int {k} = MUL(int, {start}, 4); ({k} | 3) < (int){end}; {k} = ADD(int, {k}, 8))",
            f"for (uchar {k} = 250; {k} != (uchar){count}; {k}++)",
            f"for (uint {k} = {count}; {k} < 40; {k}--)",
            f"for (int {k} = 1; {k} < (int){end}; {k} = MUL(int, {k}, 2))",
            f"for (int {k} = {count}; {k} > 0; {k} >>= 1)",
        ]
        if self.chance(0.15):
            self.step_pointer(count)
        elif self.chance(0.15):
            k = self.declare(start, t)
            test = f"({k} = ADD({t}, {k}, {step})) {relation} ({t}){end}"
            with self.scope("do {", f"}} while ({test});", is_loop=True):
                self.block()
        else:
            head = self.pick(*(wild_heads if self.is_wild() else heads))
            with self.scope(head + " {", is_loop=True):
                self.numbers.append(k)
                self.block()

    def step_pointer(self, count):
        p, end, step = self.fresh("p"), self.fresh("p"), self.pick(1, 1, 2, -1)
        self.say(f"GLOBAL int *{p} = AT({self.place()});")
        self.say(f"GLOBAL int *{end} = AT({p}, MUL(int, {count}, {step}));")
        relation = self.pick("!=", "<" if step > 0 else ">")
        with self.scope(f"for (; {p} {relation} {end}; {p} += {step}) {{", is_loop=True):
            self.say(self.pick(f"STORE({p}, 0);", f"KEEP(LOAD({p}, 0));"))
            self.pointers.append(p)
            self.block(2)
        self.pointers.append(p)

    def point(self):
        p, first, second = self.fresh("p"), self.pick(*self.pointers), self.pick(*self.pointers)
        if len(self.pointers) > 3 and self.chance(0.3):
            self.say(f"{self.pick(*self.pointers[3:])} = AT({first}, {self.number(1)});")
            return
        if self.chance(0.2):
            self.say(f"GLOBAL int *{p}s[2] = {{{first}, {second}}};")
            value = f"{p}s[{self.number(1)} & 1]"
        else:
            value = self.pick(
                f"AT({first}, {self.number()})",
                f"{self.condition()} ? {first} : AT({second}, {self.number(1)})",
                f"{self.condition()} ? {first} : {second}",
                f"(GLOBAL int *)((ulong){first} + 4 * (ulong)(int){self.number(1)})",
                f"(GLOBAL int *)((ulong)AT({first}, {self.number(1)}) & ~15UL)",
                f"AT({first}, AT({second}, {self.number(1)}) - {second})",
            )
        self.say(f"GLOBAL int *{p} = {value};")
        self.pointers.append(p)
        self.say(self.pick(f"STORE({p}, {self.leaf()});", f"KEEP(LOAD({p}, {self.leaf()}));"))

    def pass_through_memory(self):
        memory, t = "tile", "int"
        if self.chance(0.7):
            memory, t = self.fresh("t"), self.pick("int", "int", "long", *NARROW_TYPES)
            values = ", ".join(f"({t}){self.number(1)}" for _ in range(4))
            self.say(f"{t} {memory}[4] = {{{values}}};")
        if memory == "tile" or self.chance(0.5):
            self.say(f"{memory}[{self.leaf()} & 3] = {self.number(1)};")
        elements = [f"{memory}[{self.leaf()} & 3]", f"{memory}[{self.random.randrange(4)}]"]
        self.numbers += elements
        self.variables += elements
        self.access()

    def call(self):
        name, t = self.fresh(f"{self.name}_f"), self.pick(*WIDE_TYPES, *NARROW_TYPES)
        outer = dict(vars(self))
        self.lines, self.depth, self.loops = [], 1, 0
        self.numbers, self.variables, self.pointers = ["x", "y", "(*z)"], ["x", "(*z)"], list("abc")
        self.arguments, self.leave = ("m", "s.width", "s.margin"), "return ~y;"
        self.block()
        parameters = "GLOBAL int *a, GLOBAL int *b, GLOBAL int *c, GLOBAL int *total, int m, "
        parameters += f"shape s, LOCAL int *tile, int x, {t} y, int *z"
        head = f"{self.pick('OUTLINED', 'OUTLINED', 'INLINED')} {t} {name}({parameters}) {{"
        # NVRTC 13.0 has dropped calls, stores and all, of a function that returns its argument.
        self.functions += [head, *self.lines, f"    return ~{self.number()};", "}"]
        vars(self).update(outer, names=self.names)
        z = self.declare(self.leaf(), "int")
        for _ in range(self.pick(1, 1, 2)):
            arrays = ", ".join(self.random.sample("abc", 3))
            given = f"{arrays}, total, m, s, tile, {self.number(1)}, {self.leaf()}, &{z}"
            self.declare(f"{name}({given})")
        self.access()

    def fill(self, flat):
        """Stores to `out` that cover a run of it, or nearly do."""
        k, count = self.fresh("k"), self.pick(2, 3, 4, "m", "m")
        pitch = self.pick(count, count, count, self.uniform())
        way = self.random.randrange(6)
        if way == 0:
            self.say(f"{self.pick('STORE', 'STORE3', 'STORE4')}(out, {flat});")
        elif way == 1:
            self.say(f"STORE(out, {self.pick(f'SUB(int, n, {flat})', self.number())});")
        elif way == 2:
            with self.scope(f"if ({self.condition()}) {{"):
                self.block(1)
                self.say(f"STORE(out, {flat});")
            with self.scope(f"else if ({self.pick(1, 1, self.condition())}) {{"):
                self.say(f"STORE(out, {flat});")
        else:
            head, index = self.pick(
                (f"0; {k} < {count}; {k}++", f"ADD(int, MUL(int, {flat}, {pitch}), {k})"),
                (f"{count}; {k}-- > 0;", f"ADD(int, MUL(int, {k}, n), {flat})"),
                (f"{flat}; {k} < n; {k} = ADD(int, {k}, {self.pick('GLOBAL_SIZE(0)', 'm')})", k),
            )
            with self.scope(f"for (int {k} = {head}) {{", is_loop=True):
                self.numbers.append(k)
                steps = [lambda: self.say(f"STORE(out, {index});")]
                steps += [self.pick(self.jump, self.access, self.loop)] * self.chance(0.5)
                for step in self.random.sample(steps, len(steps)):
                    step()
        if self.chance(0.15):
            self.say(f"KEEP(LOAD(out, {self.pick(flat, flat, self.number(1))}));")

    def kernel(self):
        flat = "0"
        for d in reversed(range(self.dimensions)):
            self.say(f"{self.type()} {'xyz'[d]} = GLOBAL_ID({d});")
            self.numbers.append("xyz"[d])
            width = self.pick("n", "GLOBAL_SIZE(0)") if d == 0 else self.pick("m", "GLOBAL_SIZE(1)")
            flat = f"ADD(int, MUL(int, {flat}, {width}), {'xyz'[d]})"
            if self.chance(0.4):
                self.say(f"if ((int){'xyz'[d]} >= {'nmm'[d]}) return;")
        steps = [self.block] + [lambda: self.fill(flat)] * self.pick(0, 1, 1, 2)
        for step in self.random.sample(steps, len(steps)):
            step()
        return "\n".join([*self.functions, f"KERNEL({self.name}) {{", *self.lines, "}", ""])

    # ---- Launches

    def argument(self, low, high):
        usual = self.random.randint(1, self.pick(4, 8, 40))
        rare = self.pick(0, -1, -5, *EXTREMES, 2**32 - 1, 2**32 + 3, -(2**35))
        return min(max(rare, low), high) if self.chance(0.06) else usual

    def launch(self):
        most = {1: 16, 2: 5, 3: 3}[self.dimensions]
        local = [self.pick(1, 2, 4, self.random.randint(1, most)) for _ in range(self.dimensions)]
        size = [self.random.randint(1, each * min(most, 6)) for each in local]
        if self.chance(0.15):
            size[0] = local[0] * self.pick(300, 70_000, 2**24 + 5, 2**29, 2**31 - 1)
        # CUDA has no global size of its own that could leave out the guarded work-items.
        asks_size = any("GLOBAL_SIZE" in line for line in self.lines + self.functions)
        n, m, width = (self.argument(-(2**31) + 1, 2**31 - 2) for _ in range(3))
        return Launch(
            self.name,
            tuple(size),
            tuple(local),
            cut=self.random.randrange(self.dimensions),
            guarded=0 if asks_size else self.random.randrange(1 << self.dimensions),
            n=self.pick(n, min(size[0], 2**31 - 1)),
            m=m,
            u=self.argument(0, 2**32 - 1),
            w=self.argument(-(2**40), 2**40),
            h=self.argument(-128, 127),
            s=(width, self.argument(-(2**15), 2**15 - 1), self.argument(-(2**40), 2**40)),
        )


def random_kernel(seed, launches):
    """A kernel's source, and some launches of it."""
    writer = Writer(f"kernel_{seed}", seed)
    return writer.kernel(), [writer.launch() for _ in range(launches)]
