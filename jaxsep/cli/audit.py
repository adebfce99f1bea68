"""Show what gain errors would do to the CMB in your own maps."""

from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from jaxsep.calibration.audit import Audit, audit
from jaxsep.calibration.baseline import baseline_bias
from jaxsep.calibration.sensitivity import Sensitivity, sensitivity
from jaxsep.cli.maps import add_map_options, add_method_options, given, load, load_regions
from jaxsep.cli.output import Output, save_figure
from jaxsep.cli.scales import add_scale_options, map_options
from jaxsep.cli.study import add_draw_options
from jaxsep.io.atomic import refuse_existing
from jaxsep.study.engine import PAPER_LEVELS
from jaxsep.table import Table, percent


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("maps", nargs="+", metavar="MAP", help="one HEALPix FITS file per channel")
    add_draw_options(parser)
    parser.add_argument("--seed", type=int, help="(default: 0)")
    parser.add_argument("--plot", "--out", help="a picture to write, such as audit.png")
    parser.set_defaults(sigma=PAPER_LEVELS[1:])
    add_method_options(parser)
    add_scale_options(parser)
    add_map_options(parser, "E", "B")


def run(args: Namespace) -> Output:
    if args.plot is not None:
        refuse_existing(args.plot)
    found = load(args.maps, args, spare_maps=8)
    maps, regions = found.files.maps, load_regions(args, found.files.nside, found.files.coords)
    options = given(args, "sigma", "methods", "draws", "seed", "contrast")
    options |= map_options(args, args.methods or (), found.files)
    result = audit(maps, mask=found.mask, noise_cov=found.noise_cov, regions=regions, **options)
    baseline = baseline_bias(maps, mask=found.mask, null=options["null"], regions=regions)
    largest = result.sigma[int(np.argmax(result.rms_sigma))]
    slopes = {
        method: sensitivity(result.summary, sigma=largest, method=method, labels=found.labels)
        for method, failed in zip(result.methods, result.failed, strict=True)
        if failed.min() < result.draws
    }

    rows = [row | _predicted(slopes.get(row["method"]), row["sigma"]) for row in result.results]
    shown: list[Table | str] = [found.heading, _table(result, rows)]
    shown.append(
        "The loss above is due to calibration. Even with perfect gains, chance correlations cost "
        f"the pixel ILC about {percent(-baseline, 2)} of the CMB: its baseline bias."
    )
    shown += result.scale_tables()
    shown += [table for slope in slopes.values() for table in slope.tables()]
    if args.plot is not None:
        from jaxsep.plots import plot_audit

        save_figure(plot_audit(result, list(slopes.values())), args.plot)
        shown.append(f"Wrote {args.plot}.")
    record = {"results": rows, "draws": result.draws, "labels": found.labels}
    record["scales"] = {domain: each._asdict() for domain, each in result.scales.items()}
    details = {method: _record(slope) for method, slope in slopes.items()}
    return Output(record | {"baseline_bias": baseline, "sensitivity": details}, shown)


def _predicted(slope: Sensitivity | None, sigma: Any) -> dict[str, float]:
    mean, std = (np.nan, np.nan) if slope is None else slope.alpha.predict(sigma)
    return {"predicted_mean": float(mean), "predicted_std": float(std)}


def _table(result: Audit, rows: list[dict[str, Any]]) -> Table:
    table = result.tables()[0]
    extra = ["{predicted_mean:.5f} ± {predicted_std:.5f}".format(**row) for row in rows]
    cells = [[*row, cell] for row, cell in zip(table.rows, extra, strict=True)]
    return Table(table.caption, [*table.header, "mean ± std to second order"], cells)


def _record(slope: Sensitivity) -> dict[str, Any]:
    return vars(slope) | {
        name: getattr(slope, name)._asdict()
        for name in ("alpha", "error_variance", "rms_error", "modes", "scale_alpha")
        if getattr(slope, name) is not None
    }
