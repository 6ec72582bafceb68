"""One run, from finding the files to the table and the plot."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from ..errors import Error, InputError
from . import channels, cluster, inputs, parts, worker
from .channels import Source
from .dispatch import Dispatcher, NoWorkers
from .inputs import Input
from .jobs import Config, Failure, Job, Outcome, Setup, WorkerFault
from .progress import Progress
from .results import Results
from .writing import PLOT_SIGNATURE, TABLE_SIGNATURE, atomically, check_output, counted, draft_of, say, short


def _sources(options: Namespace, found: Sequence[Input]) -> list[Source]:
    no_config = "it is not a recording, or is damaged; other FITS files need -c CFG"
    recordings = {each.path for each in found if each.recorded_backend is not None}
    if not options.config and not recordings:
        raise InputError("found no recording, which would bring its own config; other FITS files need -c CFG")
    if options.channels:
        sources = channels.by_name(found, options.channels)
    else:
        sources = channels.one_by_one(found, is_stated=bool(options.cubes) or not options.config)
    return [
        each if options.config or each.paths[0] in recordings else replace(each, fault=no_config) for each in sources
    ]


def _known_outcome(job: Job) -> Outcome | None:
    if job.source.fault:
        return Failure(job.source.fault)
    if not all(path.is_file() for path in job.source.paths):
        return Failure("it is not a regular file, or is a link to nothing")
    return parts.read_summary(job.part)


def _solve(options: Namespace, setup: Setup, found: Sequence[Input], sources: Sequence[Source]) -> tuple[Results, str]:
    """Also gives the program's version. With --scheduler only the workers need to have the program."""
    with ExitStack() as stack:
        progress, dispatcher = Progress(), None
        if options.scheduler:
            client = stack.enter_context(cluster.existing(options.scheduler, options.wait))
            dispatcher = Dispatcher(client, setup, options.wait, progress, None)
            version = dispatcher.program_version()
        else:
            if isinstance(here := worker.inspect(setup), WorkerFault):
                raise Error(here.cause)
            version, backend = here.version, here.backend
            if not (setup.config or setup.backend) and all(each.recorded_backend in ("cpu", None) for each in found):
                backend = "cpu"  # as they were made

        jobs = [Job.plan(source, setup, version) for source in sources]
        outcomes = {job: outcome for job in jobs if (outcome := _known_outcome(job))}
        left = [job for job in jobs if job not in outcomes]
        done_count = sum(not isinstance(outcome, Failure) for outcome in outcomes.values())
        say(f"{counted(len(left), 'file')} to solve" + (f"; {done_count:,} solved before" if done_count else ""))

        if left and not dispatcher:
            environments = cluster.worker_environments(backend, options.workers, len(left))
            client = stack.enter_context(
                cluster.local(environments, parts.scratch_folder(setup.work), options.dashboard)
            )
            dispatcher = Dispatcher(client, setup, options.wait, progress, version)
        stack.enter_context(closing(progress)).begin(left)
        try:
            for job, outcome in dispatcher.solve(left) if dispatcher else ():
                outcomes[job] = outcome
                progress.finish(job, outcome)
        except NoWorkers as error:
            outcomes = {job: Failure(str(error)) for job in left} | outcomes
    return Results({job: outcomes[job] for job in jobs}), version


def _write_outputs(options: Namespace, results: Results, setup: Setup, version: str) -> None:
    from . import plot, table  # Astropy and matplotlib take seconds to import, and a mistake is told before that

    say("writing the table and the plot")
    with atomically(options.output, draft_of(options.output)) as file:
        table.write_table(file, results, setup, version)
    with atomically(options.plot, draft_of(options.plot)) as file:
        plot.write_plot(file, results, options.output.name)


def _report(options: Namespace, results: Results) -> None:
    for first, second in results.overlaps():
        say(f"warning: {first.source.name} and {second.source.name} overlap; a pair that is in both has two rows")
    if warned := [(job, each.warnings) for job, each in results.solved.items() if each.warnings]:
        job, warnings = warned[0]
        say(f"warning: the solver warned of {counted(len(warned), 'file')}; the table has each warning as a MESSAGE")
        say(f"  {job.source.name}: {warnings}")
    if results.solved:
        pairs = f"{counted(results.pair_count, 'pair')} of {counted(len(results.solved), 'file')}"
        say(f"wrote {short(options.output)} and {short(options.plot)}: {pairs}, {results.valid_count:,} valid")
    if results.failed:
        consequence = "" if results.solved else ", so nothing was written"
        say(f"error: {counted(len(results.failed), 'file')} not solved{consequence}:")
        for job, failure in results.failed.items():
            say(f"  {job.source.name}: {failure.cause}")


def _check_continues(options: Namespace, sources: Sequence[Source], config: Config | None) -> None:
    """The same command may resume, and so renew its outputs. Those of another run stay."""
    if options.overwrite or not (earlier := [path for path in (options.output, options.plot) if path.exists()]):
        return
    from . import table

    if not table.is_continued(options.output, sources, config, options.cold, options.planes):
        raise InputError(f"{short(earlier[0])} is of other files or another config; --overwrite would replace it")


def run(options: Namespace) -> bool:
    """Whether every file was solved."""
    check_output(options.output, TABLE_SIGNATURE)
    check_output(options.plot, PLOT_SIGNATURE)
    config = Config.read(options.config) if options.config else None
    found = inputs.find(options.inputs, options.recursive, [stamp.path for stamp in config.stamps] if config else [])
    sources = _sources(options, found)
    _check_continues(options, sources, config)
    with parts.work_folder(options.output) as work:
        folders = tuple(dict.fromkeys(path if path.is_dir() else path.parent for path in options.inputs))
        setup = Setup(
            options.program, config, options.backend, options.cold, options.timeout, work, folders, options.planes
        )
        results, version = _solve(options, setup, found, sources)
        if results.solved:  # or an earlier table would be lost for nothing
            _write_outputs(options, results, setup, version)
        parts.remove_stale(work, (job.part for job in results.solved))
    _report(options, results)
    return not results.failed
