"""Planning which stacks run on which links, from an experiment's preset and the options."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from zerortt.errors import InputError
from zerortt.testbed.content import PAGES, TINY_BYTES
from zerortt.testbed.options import EXPERIMENTS, TestbedOptions, parse_rates, parse_rtt, parse_size
from zerortt.testbed.shapes import PROFILES, Shape
from zerortt.testbed.stacks import ONLY_BY_NAME, STACKS

_log = logging.getLogger(__name__)
_SMALL, _MEDIUM, _LARGE = map(parse_size, ("500kb", "5mb", "50mb"))
_ACCESS = [shape for name, shape in PROFILES.items() if name != "satellite"]
_GAMINARA = Shape(40, 10, 10)


@dataclass(frozen=True, slots=True)
class Variant:
    stack: str
    key: str = "ecdsa"
    exchange: str = "x25519"


@dataclass(frozen=True, slots=True)
class Cell:
    """The samples to take on one link: each variant fetches each load `runs` times.

    A load is a page's name or a file's size. A `fixed` cell reproduces a published figure, and is dropped when the user
    chooses the links.
    """

    shape: Shape
    variants: tuple[Variant, ...]
    loads: tuple[int | str, ...]
    runs: int
    fixed: bool = False

    @property
    def samples(self) -> int:
        return len(self.variants) * len(self.loads) * self.runs


def sizes_of(load: int | str) -> tuple[int, ...]:
    return (PAGES[load][0], *PAGES[load][1]) if isinstance(load, str) else (load,)


def plan(experiment: str, options: TestbedOptions) -> list[Cell]:
    """Return an experiment's cells. Each option that is given replaces that part of the preset."""
    if experiment not in EXPERIMENTS:
        raise InputError(f"there is no experiment {experiment!r}: choose from {', '.join(EXPERIMENTS)}")
    if unknown := [name for name in options.stacks if name not in STACKS[experiment]]:
        raise InputError(f"--stacks {unknown[0]!r}: for {experiment}, choose from {', '.join(STACKS[experiment])}")
    if options.sizes and experiment != "transfer":
        raise InputError("--sizes is for transfer: leave it out")
    if options.pages and experiment not in ("pageload", "browser"):
        raise InputError("--pages is for pageload and browser: leave it out")
    if experiment == "proposals":
        baselines = filter(None, (STACKS[experiment][name].baseline for name in options.stacks))
        options = options.model_copy(update={"stacks": tuple(dict.fromkeys([*options.stacks, *baselines]))})
    cells = _PRESETS[experiment](options.preset == "paper")
    if options.profiles or options.rtt or options.mbit:
        usual = [cell for cell in cells if not cell.fixed]
        cells = [replace(cell, shape=shape) for shape in _shapes(options, usual) for cell in _nearest(usual, shape)]
    if options.keys or options.exchanges:
        variants = tuple(_variants(experiment, options, cells[0].variants))
        shapes = {cell.shape: cell for cell in cells if experiment != "proposals" or not cell.fixed}
        cells = [replace(cell, variants=variants) for cell in shapes.values()]
    elif options.stacks:
        cells = [replace(cell, variants=own) for cell in cells if (own := _named(cell, options.stacks))]
    loads = tuple(dict.fromkeys(map(parse_size, options.sizes))) or options.pages
    return [
        Cell(replace(cell.shape, loss_pct=options.loss), cell.variants, loads or cell.loads, options.runs or cell.runs)
        for cell in cells
    ]


def _named(cell: Cell, names: Sequence[str]) -> tuple[Variant, ...]:
    own = [variant for variant in cell.variants if variant.stack in names]
    extra = [name for name in names if not cell.fixed and name not in {variant.stack for variant in own}]
    return *own, *_all(extra, cell.variants[0].key)


def _shapes(options: TestbedOptions, usual: Sequence[Cell]) -> list[Shape]:
    shapes = [PROFILES[name] for name in options.profiles]
    if options.rtt or options.mbit:
        rtts = [parse_rtt(word) for word in options.rtt] or [cell.shape.rtt_ms for cell in usual]
        own = [(None, None) if cell.shape.profile else (cell.shape.down_mbit, cell.shape.up_mbit) for cell in usual]
        rates: Sequence[tuple[float | None, float | None]] = [parse_rates(word) for word in options.mbit] or own
        shapes += [Shape(rtt_ms, down, up) for (down, up), rtt_ms in product(rates, rtts)]
    return list(dict.fromkeys(shapes))


def _nearest(cells: Sequence[Cell], shape: Shape) -> list[Cell]:
    """Return the cells of the preset's link that is most like this one."""
    links = (cell.shape for cell in cells)
    best = min(links, key=lambda link: (link.down_mbit != shape.down_mbit, link.rtt_ms != shape.rtt_ms))
    return [cell for cell in cells if cell.shape == best]


def _variants(experiment: str, options: TestbedOptions, usual: Sequence[Variant]) -> Iterator[Variant]:
    """Yield the possible combinations of stack, key and exchange. A named stack with none is an error."""
    keys = options.keys or (("rsa",) if "dhe" in options.exchanges else (usual[0].key,))
    left_out, found = [], False
    for name in options.stacks or dict.fromkeys(variant.stack for variant in usual):
        possible = STACKS[experiment][name].exchanges
        wanted = product(keys, options.exchanges or ("x25519",))
        fitting = [Variant(name, key, way) for key, way in wanted if way in possible and (way != "dhe" or key == "rsa")]
        if possible and not fitting:
            if options.stacks:
                raise InputError(f"{name} takes --exchanges {', '.join(possible)}, and dhe needs --keys rsa")
            left_out.append(name)
        found |= bool(fitting)
        yield from fitting if possible else [Variant(name)]
    if left_out and not found:
        raise InputError(f"no stack of {experiment} has that key exchange; dhe is for TLS 1.2 and DTLS with --keys rsa")
    if left_out:
        _log.warning("left out for want of that key exchange: %s", ", ".join(left_out))


def _all(names: Iterable[str], key: str = "ecdsa") -> tuple[Variant, ...]:
    return tuple(Variant(name, key) for name in names)


def _handshakes(paper: bool) -> list[Cell]:
    older = (("rsa", "dhe"), ("rsa", "x25519"), ("ecdsa", "x25519"))
    suites = (*_all(("quic", "tls13")), *(Variant(name, *pair) for name in ("tls12", "dtls12") for pair in older))
    names = [name for name in STACKS["handshakes"] if name not in ONLY_BY_NAME]
    stacks, tiny = _all(names, "rsa" if paper else "ecdsa"), (TINY_BYTES,)
    rtts = {50: 1000, 0.3: 10_000, 100: 1000, 150: 1000} if paper else {50: 6, 0.3: 20, 20: 6}
    cells = [Cell(Shape(rtt_ms), stacks, tiny, runs) for rtt_ms, runs in rtts.items()]
    over_3g = Cell(Shape(133), _all(("tls13", "tls13-resumed"), stacks[0].key), tiny, 1000 if paper else 6, fixed=True)
    return [*cells, over_3g, Cell(_GAMINARA, suites, tiny, 30 if paper else 6, fixed=True)]


def _transfer(paper: bool) -> list[Cell]:
    stacks = _all(STACKS["transfer"], "rsa")
    if paper:
        stacks += (Variant("tls12", "rsa", "dhe"), Variant("dtls12", "rsa", "dhe"))
        grid = product((5, 100), (20, 200))
        return [Cell(Shape(rtt_ms, mbit, mbit), stacks, (_SMALL, _MEDIUM, _LARGE), 10) for mbit, rtt_ms in grid]
    links = ((5, 20, (_SMALL,)), (100, 20, (_SMALL, _MEDIUM)), (100, 200, (_SMALL,)))
    return [Cell(Shape(rtt_ms, mbit, mbit), stacks, loads, 3) for mbit, rtt_ms, loads in links]


def _dns(paper: bool) -> list[Cell]:
    return [Cell(shape, _all(STACKS["dns"]), (TINY_BYTES,), 1000 if paper else 8) for shape in _ACCESS]


def _pageload(paper: bool) -> list[Cell]:
    # Sengupta et al. have about 69,000 samples of each profile.
    shapes = _ACCESS if paper else [PROFILES[name] for name in ("fibre", "dsl", "4g")]
    return [Cell(shape, _all(STACKS["pageload"]), tuple(PAGES), 5750 if paper else 3) for shape in shapes]


def _browser(paper: bool) -> list[Cell]:
    return [Cell(shape, _all(STACKS["browser"]), tuple(PAGES), 5750 if paper else 2) for shape in _ACCESS]


def _turbotls_links(paper: bool, names: Iterable[str]) -> list[tuple[float, tuple[Variant, ...]]]:
    """Return the RTTs of the TurboTLS study's paths, each with its classic and with its post-quantum handshakes."""
    suites = (("ecdsa", "p-256"), ("pq-sized", "x25519mlkem768"))
    return [
        (rtt_ms, tuple(Variant(name, *suite) for name in names))
        for rtt_ms, suite in product((0.5, 5.2, 132, 268) if paper else (5.2, 132), suites)
    ]


def _throughput(paper: bool) -> list[Cell]:
    links = _turbotls_links(paper, STACKS["throughput"])
    return [Cell(Shape(rtt_ms), variants, (TINY_BYTES,), 10 if paper else 6) for rtt_ms, variants in links]


def _proposals(paper: bool) -> list[Cell]:
    """Plan all stacks at 150 ms, then the links of Sy's Tables 3.5 and 9.2, his proxy's overhead, and TurboTLS."""
    tiny, runs = (TINY_BYTES,), 1000 if paper else 6
    fop = _all(("tls13", "tls13-0rtt", "tfo-tls13-first", "tfo-tls13-0rtt", "fop-tls13-first", "fop-tls13-0rtt"))
    links: list[tuple[float, tuple[Variant, ...]]] = [(rtt_ms, fop) for rtt_ms in ((0.3, 50, 100) if paper else (50,))]
    links += [(60, _all(("dns+quic", "quicsocks", "dns+quic-retry", "quicsocks-retry")))]
    links += [(49, _all(("quic", "quicsocks-warm", "quicsocks-cold")))]
    links += _turbotls_links(paper, ("tls13", "turbotls", "quic"))
    fixed = (Cell(Shape(rtt_ms), variants, tiny, runs, fixed=True) for rtt_ms, variants in links)
    return [Cell(Shape(150), _all(STACKS["proposals"]), tiny, runs), *fixed]


_PRESETS = {
    "handshakes": _handshakes,
    "transfer": _transfer,
    "dns": _dns,
    "pageload": _pageload,
    "browser": _browser,
    "proposals": _proposals,
    "throughput": _throughput,
}
