"""Each corruption's arguments at severities 1 to 5, for 32, 64 and 224 px.

They are those with which Hendrycks and Dietterich made CIFAR-10-C, Tiny-ImageNet-C and ImageNet-C
(github.com/hendrycks/robustness), in the order of the procedure's parameters.
"""

Arguments = tuple[float, ...]
Severities = list[Arguments]

SIZES = (32, 64, 224)

ELASTIC_STRENGTHS = (12.5, 16.25, 21.25, 25.0, 30.0)
"""Of the elastic transform without a warp, at any size (github.com/bethgelab/imagecorruptions)."""


def size_class(height: int, width: int) -> int:
    """Return the size in `SIZES` whose constants an image uses, which depends on its shorter side."""
    side = min(height, width)
    if side < 48:
        return 32
    if side < 128:
        return 64
    return 224


def arguments(name: str, severity: int, size: int) -> Arguments:
    """Return a corruption's constants at a severity from 1 to 5, for one of `SIZES`."""
    return _TABLE[name][SIZES.index(size)][severity - 1]


def _each(*values: float) -> Severities:
    return [(value,) for value in values]


def _with_last(last: Arguments, *rows: Arguments) -> Severities:
    """Append one value of `last` to each row."""
    return [(*row, value) for row, value in zip(rows, last, strict=True)]


def _scaled(scale: int, *rows: Arguments) -> Severities:
    return [tuple(scale * value for value in row) for row in rows]


# fmt: off
_SMALL_ZOOM: Severities = [(1.06, .01), (1.11, .01), (1.15, .01), (1.20, .01), (1.25, .01)]
_SMALL_SNOW = (
    (.1, .2, 1, .6, 8, 3), (.1, .2, 1, .5, 10, 4), (.15, .3, 1.75, .55, 10, 4),
    (.25, .3, 2.25, .6, 12, 6), (.3, .3, 1.25, .65, 14, 12),
)
_EXPOSURES = _each(1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)  # raysearch's own: one stop darker each
_MUD = (False, False, False, True, True)

_TABLE: dict[str, tuple[Severities, Severities, Severities]] = {
    "gaussian_noise": (
        _each(.04, .06, .08, .09, .10), _each(.04, .08, .12, .15, .18), _each(.08, .12, .18, .26, .38),
    ),
    "shot_noise": (_each(500, 250, 100, 75, 50), _each(250, 100, 50, 30, 15), _each(60, 25, 12, 5, 3)),
    "impulse_noise": (
        _each(.01, .02, .03, .05, .07), _each(.01, .02, .05, .08, .14), _each(.03, .06, .09, .17, .27),
    ),
    "defocus_blur": (
        [(.3, .4), (.4, .5), (.5, .6), (1, .2), (1.5, .1)],
        [(.5, .6), (1, .1), (1.5, .1), (2.5, .01), (3, .1)],
        [(3, .1), (4, .5), (6, .5), (8, .5), (10, .5)],
    ),
    "glass_blur": (
        [(.05, 1, 1), (.25, 1, 1), (.4, 1, 1), (.25, 1, 2), (.4, 1, 2)],
        [(.1, 1, 1), (.5, 1, 1), (.6, 1, 2), (.7, 2, 1), (.9, 2, 2)],
        [(.7, 1, 2), (.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    ),
    "motion_blur": (
        [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        [(10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)],
        [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    ),
    "zoom_blur": (
        _SMALL_ZOOM, _SMALL_ZOOM, [(1.11, .01), (1.15, .01), (1.20, .02), (1.24, .02), (1.30, .03)],
    ),
    "snow": (
        _with_last((.95, .9, .9, .85, .8), *_SMALL_SNOW),
        _with_last((.8, .8, .7, .65, .6), *_SMALL_SNOW),
        [(.1, .3, 3, .5, 10, 4, .8), (.2, .3, 2, .5, 12, 4, .7), (.55, .3, 4, .9, 12, 8, .7),
         (.55, .3, 4.5, .85, 12, 8, .65), (.55, .3, 2.5, .85, 12, 12, .55)],
    ),
    "frost": (  # The roughness is not the authors' constant but a statistic of their photographs.
        _with_last((19.5,) * 5, (1, .2), (1, .3), (.9, .4), (.85, .4), (.75, .45)),
        _with_last((15.0,) * 5, (1, .3), (.9, .4), (.8, .45), (.75, .5), (.7, .55)),
        _with_last((11.8,) * 5, (1, .4), (.8, .6), (.7, .7), (.65, .7), (.6, .75)),
    ),
    "fog": (
        [(.2, 3), (.5, 3), (.75, 2.5), (1, 2), (1.5, 1.75)],
        [(.4, 3), (.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)],
        [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    ),
    "brightness": (_each(.05, .1, .15, .2, .3), _each(.1, .2, .3, .4, .5), _each(.1, .2, .3, .4, .5)),
    "contrast": (_each(.75, .5, .4, .3, .15), _each(.4, .3, .2, .1, .05), _each(.4, .3, .2, .1, .05)),
    "elastic_transform": (  # 244, not 224, is what made ImageNet-C.
        _scaled(32, (0, 0, .08), (.05, .2, .07), (.08, .06, .06), (.1, .04, .05), (.1, .03, .03)),
        _scaled(64, (0, 0, .08), (.05, .3, .06), (.1, .08, .06), (.1, .03, .03), (.16, .03, .02)),
        _scaled(244, (2, .7, .1), (2, .08, .2), (.05, .01, .02), (.07, .01, .02), (.12, .01, .02)),
    ),
    "pixelate": (_each(.95, .9, .85, .75, .65), _each(.9, .8, .7, .6, .5), _each(.6, .5, .4, .3, .25)),
    "jpeg_compression": (_each(80, 65, 58, 50, 40), _each(65, 58, 50, 40, 25), _each(25, 18, 15, 10, 7)),
    "speckle_noise": (
        _each(.06, .1, .12, .16, .2), _each(.15, .2, .25, .3, .35), _each(.15, .2, .35, .45, .6),
    ),
    "gaussian_blur": (_each(.4, .6, .7, .8, 1), _each(.5, .75, 1, 1.25, 1.5), _each(1, 2, 3, 4, 6)),
    "spatter": (
        _with_last(_MUD, (.62, .1, .7, .7, .5), (.65, .1, .8, .7, .5), (.65, .3, 1, .69, .5),
                   (.65, .1, .7, .69, .6), (.65, .1, .5, .68, .6)),
        _with_last(_MUD, (.62, .1, .7, .7, .6), (.65, .1, .8, .7, .6), (.65, .3, 1, .69, .6),
                   (.65, .1, .7, .68, .6), (.65, .1, .5, .67, .6)),
        _with_last(_MUD, (.65, .3, 4, .69, .6), (.65, .3, 3, .68, .6), (.65, .3, 2, .68, .5),
                   (.65, .3, 1, .65, 1.5), (.67, .4, 1, .65, 1.5)),
    ),
    "saturate": (
        [(.3, 0), (.1, 0), (1.5, 0), (2, .1), (2.5, .2)],
        [(.3, 0), (.1, 0), (2, 0), (5, .1), (30, .2)],
        [(.3, 0), (.1, 0), (2, 0), (5, .1), (20, .2)],
    ),
    "low_light": (_EXPOSURES, _EXPOSURES, _EXPOSURES),
}
# fmt: on
