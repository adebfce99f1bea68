"""Score a stored study's skies for other gain priors, draws or methods, without simulating."""

from argparse import ArgumentParser, Namespace

from jaxsep.cli.maps import given
from jaxsep.cli.output import Output
from jaxsep.cli.study import add_draw_options, present, refuse_figures
from jaxsep.study.store import load_study, save_study


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="STUDY", help="the folder that `jaxsep study` wrote")
    parser.add_argument("--out", help="a new folder for the result")
    add_draw_options(parser)


def run(args: Namespace) -> Output:
    if args.out is not None:
        refuse_figures(args.out)
    study = load_study(args.source).rescore(**given(args, "sigma", "draws", "methods"))
    if args.out is not None:
        save_study(args.out, study)
    return present(study, args.out)
