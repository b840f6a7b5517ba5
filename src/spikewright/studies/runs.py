"""A study's folder: each finished run is a JSON file in it, so a study that is stopped loses little."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spikewright.errors import SpikewrightError
from spikewright.files.kinds import PAGE, STUDY_RESULTS, STUDY_RUN
from spikewright.files.outputs import check_outputs, write_output, write_outputs
from spikewright.report.page import Page
from spikewright.runtime.parallel import Workers
from spikewright.runtime.progress import note

Run = Callable[[Path], dict[str, Any]]
"""Is given the path of its checkpoint."""


def _as_json(figures: Any) -> bytes:
    return json.dumps(figures, indent=1, allow_nan=False, default=lambda array: array.tolist()).encode()


def claim(text: str, holds: bool | None, evidence: str) -> dict[str, str]:
    verdict = "could not be tested" if holds is None else "holds" if holds else "does not hold"
    return {"claim": text, "verdict": verdict, "evidence": evidence}


@dataclass(frozen=True)
class Study:
    """`identity` tells its runs from those of other data or settings."""

    folder: Path
    identity: dict[str, Any]

    def __post_init__(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise SpikewrightError(f"-o must be a folder, and {self.folder} is a file")
        marker = self.folder / "runs/study.json"
        # A folder from release 0.1 lacks the digest of the data's content, and is judged by the rest.
        earlier = {key: value for key, value in self.identity.items() if key != "content"}
        if marker.exists() and self._read(marker) not in (self.identity, earlier):
            raise SpikewrightError(f"{self.folder} holds a study of other data or settings: name another folder")
        if not marker.exists() and any((self.folder / name).exists() for name in ("report.html", "results.json")):
            raise SpikewrightError(
                f"{self.folder} holds a report.html or results.json of something else: name another folder"
            )
        check_outputs(
            {self.folder / "results.json": STUDY_RESULTS, self.folder / "report.html": PAGE}, make_folders=True
        )
        write_outputs({marker: (STUDY_RESULTS, _as_json(self.identity))}, make_folders=True)

    @staticmethod
    def _read(path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except ValueError:
            raise SpikewrightError(f"{path} is damaged: delete it to repeat that part") from None

    def _path(self, name: str) -> Path:
        return self.folder / "runs" / f"{name}.json"

    def _run(self, task: tuple[str, Run]) -> None:
        name, run = task
        note(f"Running {name}")
        checkpoint = self._path(name).with_suffix(".checkpoint")
        write_output(self._path(name), STUDY_RUN, _as_json(run(checkpoint)))
        checkpoint.unlink(missing_ok=True)

    def results(self, runs: dict[str, Run], workers: Workers) -> dict[str, Any]:
        """Of each run, which is done now unless it has been before."""
        pending = [task for task in runs.items() if not self._path(task[0]).exists()]
        if len(pending) < len(runs):
            note(f"Keeping {len(runs) - len(pending)} finished runs of {len(runs)}")
        list(workers.results(self._run, pending, "Runs", processes=True))
        return {name: self._read(self._path(name)) for name in runs}

    def page(self, title: str, method: str, claims: list[dict[str, str]]) -> Page:
        verdicts = [each["verdict"] for each in claims]
        facts = [(f"Claims: {verdict}", str(verdicts.count(verdict))) for verdict in sorted(set(verdicts), key=len)]
        page = Page(
            title, "A quick run on a little data: its figures prove nothing. " * self.identity["quick"] + method, facts
        )
        page.section("Claims")
        page.table("", ("The paper says", "Verdict", "Found here"), (list(each.values()) for each in claims))
        return page

    def finish(self, results: dict[str, Any], page: Page) -> dict[str, Any]:
        write_outputs(
            {
                self.folder / "results.json": (STUDY_RESULTS, _as_json(self.identity | results)),
                self.folder / "report.html": (PAGE, page.html().encode()),
            }
        )
        return results
