"""The arguments and flags that several commands share."""

from typing import Annotated

from typer import Argument, Option

SpecOrRun = Annotated[
    str, Argument(metavar="SPEC", help="A search-space file, a folder of labelled images, or a run folder.")
]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder, or its s3:// URI.")]
Out = Annotated[str | None, Option(metavar="DIR", help="The run folder or URI. By default runs/<name>.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY.PATH=VALUE", help="Override one setting.")]
Address = Annotated[
    str | None, Option(help="A running Ray: host:port, or auto. By default a private one starts.")
]
Minutes = Annotated[
    float | None,
    Option(
        metavar="N",
        help="End in about this time. Images get the best search that fits: 30 by default.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
InProcess = Annotated[
    bool, Option("--in-process", help="Work in this process, one piece at a time. Needs no Ray.")
]
Family = Annotated[str | None, Option(metavar="NAME", help="This family's pick.")]
TrialId = Annotated[str | None, Option(metavar="ID", help="This trial.")]
Require = Annotated[
    list[str] | None,
    Option(metavar="RULE", help="Exit 3 unless this holds, such as 'corruption_accuracy >= 70%'."),
]
Models = Annotated[
    list[str],
    Argument(
        metavar="MODEL…",
        help="A run folder, FILE.onnx, FILE.pt2, a timm name, torchvision:NAME or module:function.",
    ),
]
Weights = Annotated[
    list[str] | None, Option(metavar="FILE", help="A state dict. Repeat it to compare several.")
]
Mean = Annotated[str | None, Option(metavar="R,G,B", help="Subtracted from pixels that run from 0 to 1.")]
Std = Annotated[str | None, Option(metavar="R,G,B", help="What they are then divided by.")]
Bgr = Annotated[bool, Option("--bgr", help="The model takes blue first, as OpenCV reads images.")]
Trust = Annotated[bool, Option("--trust", help="Run the code in a .pt2, or in someone else's run folder.")]
