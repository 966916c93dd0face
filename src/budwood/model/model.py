"""The `Model` class: the whole Python interface, and what the command line calls."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack

from budwood import atomic
from budwood.cluster import connected
from budwood.config import (
    DEFAULT_CONFIDENCE,
    DEFAULT_SUGGESTIONS,
    DEFAULT_TOP,
    DEFAULT_UNKNOWN_RATE,
    AdapterName,
    MethodName,
)
from budwood.data import (
    FROM_HEADER,
    Columns,
    Purpose,
    Range,
    Source,
    class_name,
    decode,
    is_more_than_images,
    is_training,
    locate,
    open_labelled,
    open_unlabelled,
    other_split,
    stored_name,
    survey,
)
from budwood.errors import BudwoodError, DataError
from budwood.experts.policy import TrainingOptions, check_keep
from budwood.model.asking import calibration, embedding, evaluation, resuming, sharded
from budwood.model.asking.compiling import Compiler
from budwood.model.asking.explanation import explain
from budwood.model.asking.heatmaps import write_heatmaps
from budwood.model.asking.illustration import illustrate
from budwood.model.asking.prediction import PredictionOptions, Predictor
from budwood.model.asking.taught import Taught
from budwood.model.curating import editing, suggestion, worksheet
from budwood.model.curating.audit import SPLITS, audit
from budwood.model.finding import evaluation as finding
from budwood.model.finding import predicting
from budwood.model.finding.spotting import Search, Spotter
from budwood.model.learning import adapting, lesson, watching
from budwood.model.learning.camera import CameraBuffer
from budwood.model.learning.streaming import Stream
from budwood.model.methods.base import StreamSettings
from budwood.model.reading import Reading
from budwood.model.repository import Repository
from budwood.model.sharding import Cluster
from budwood.model.sharing import exporting, tasks
from budwood.paths import expanded
from budwood.progress import Progress, silent, track
from budwood.report import write_evaluation
from budwood.report.subjects import write_subjects
from budwood.results import (
    Calibration,
    Embedding,
    Evaluation,
    Findings,
    Info,
    Prediction,
    RevisionInfo,
    Suggestion,
    Unreadable,
    Update,
    Withdrawal,
    Written,
)
from budwood.store import describe
from budwood.subjects.records import Visit


class Table(TypedDict, total=False):
    """How to read a source that is, or holds, a table. Every verb that reads images takes these."""

    columns: Columns
    images: str | os.PathLike[str] | None  # the folder that holds them
    encoding: str | None


class Model:
    """An image classifier in a folder, which its first `learn` or `stream` makes.

    Each verb that changes it saves a revision, or raises a `BudwoodError`. Each verb that reads
    it uses the current revision, whoever saved it. The backbone, image size and method are fixed
    when the model is made. With `bgr`, arrays and tensors have their channels in OpenCV's order.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        backbone: str | os.PathLike[str] | None = None,
        image_size: int | None = None,
        method: MethodName | None = None,
        device: str | None = None,
        progress: Progress = silent,
        bgr: bool = False,
    ) -> None:
        name = None if backbone is None else os.fspath(backbone)
        self._main_repository = Repository(path, name, image_size, method, device, progress, bgr)
        self._compiler = Compiler(self._main_repository)
        self._camera = CameraBuffer(self._main_repository.for_this_thread)
        self._may_use_gpus = device != "cpu"

    def learn(
        self,
        data: Any,
        labels: Any = None,
        *,
        task: str | None = None,
        adapter: AdapterName | None = None,
        rank: int | None = None,
        epochs: int | None = None,
        seed: int = 0,
        skip_bad: bool = False,
        refit: bool = False,
        force: bool = False,
        keep: int | None = None,
        normal: str | None = None,
        range: Range | None = None,
        split: str | None = None,
        ray: str | None = None,
        **table: Unpack[Table],
    ) -> Update:
        """Add images and classes. `refit` makes an expert again from these images alone.

        `data` is a folder, archive, table or torch data set, or else a sequence of paths, PIL
        images or arrays that goes with `labels`. For a folder, `labels` may be a table's path.
        `range` has the values that deep images are scaled from, and `ray` a cluster's address.
        From `keep` on, the model keeps that many pictures of each class, to train adapters on.
        `normal` names the class of good parts: an image that is unlike them becomes unknown.
        `force` allows a lesson that would drop most of what an expert knows.
        Boxes teach the finder too. In memory, each image's are records with `box` and `label`.
        """
        check_keep(keep)
        options, task = TrainingOptions(adapter, rank, epochs, seed), _task_name(task)
        columns = _columns(**table)
        source = _labelled(data, labels, "learn", split, columns)
        test = (
            other_split(data, "test", labels, columns=columns)
            if is_training(source.split)
            else None
        )
        with nullcontext() if ray is None else connected(ray):
            return lesson.learn(
                self._repository,
                source,
                test,
                task,
                options,
                skip_bad=skip_bad,
                refit=refit,
                force=force,
                keep=keep,
                normal=_class_name(normal),
                value_range=range,
                cluster=self._cluster(ray),
            )

    def stream(
        self,
        data: Any,
        labels: Any = None,
        *,
        task: str | None = None,
        seed: int = 0,
        skip_bad: bool = False,
        threshold: float | None = None,
        keep: int | None = None,
        normal: str | None = None,
        range: Range | None = None,
        split: str | None = None,
        **table: Unpack[Table],
    ) -> Update:
        """Learn in one pass, in the data's order. Run again, a stopped stream goes on.

        `threshold` is DSSAE's λ, which is otherwise calibrated from the stream.
        """
        columns = _columns(**table)
        source = _whole(open_labelled(data, labels, purpose="learn", split=split, columns=columns))
        settings = StreamSettings(_task_name(task), seed, threshold, keep, _class_name(normal))
        return Stream(self._repository, settings).run(source, skip_bad, range)

    def watch(
        self,
        folder: str | os.PathLike[str],
        *,
        task: str | None = None,
        seed: int = 0,
        threshold: float | None = None,
        keep: int | None = None,
        normal: str | None = None,
        range: Range | None = None,
        stop: threading.Event | None = None,
    ) -> Iterator[Update]:
        """Learn the files that land in the folder's class folders, until `stop` is set."""
        settings = StreamSettings(_task_name(task), seed, threshold, keep, _class_name(normal))
        return watching.watch(self._repository, folder, settings, range, stop or threading.Event())

    def observe(
        self,
        images: Any,
        labels: Any,
        *,
        task: str | None = None,
        seed: int = 0,
        keep: int | None = None,
        normal: str | None = None,
        range: Range | None = None,
    ) -> list[Update]:
        """Take the next images of a stream, and return the updates that they set off, often none.

        They wait until a chunk is full, another verb is called, or a `with` or the program ends.
        """
        settings = StreamSettings(_task_name(task), seed, None, keep, _class_name(normal))
        source = _whole(open_labelled(images, labels, purpose="learn"))
        return self._camera.observe(source, settings, range)

    def flush(self) -> Update | None:
        """Learn and save the images that `observe` holds. After a fault, they wait on."""
        return self._camera.flush()

    def adapt(self, inputs: Any, *, task: str | None = None, **table: Unpack[Table]) -> Update:
        """Learn a new camera from unlabelled images, or say in `notes` why that would not help."""
        reading = self._reading(_unlabelled(inputs, _columns(**table)))
        return adapting.adapt(self._repository, reading, _task_name(task))

    def predict(
        self,
        inputs: Any,
        *,
        task: str | None = None,
        top: int = DEFAULT_TOP,
        batch_size: int | None = None,
        fast: bool = False,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        max_anomaly: float | None = None,
        heatmaps: str | os.PathLike[str] | None = None,
        region: Sequence[Any] = (),
        motion: bool = False,
        fps: float | None = None,
        min_score: float | None = None,
        draw: str | os.PathLike[str] | None = None,
        ray: str | None = None,
        **table: Unpack[Table],
    ) -> list[Prediction | Unreadable]:
        """A record for each image of one input or several. Folders are searched recursively.

        `heatmaps` is a folder, which gets a picture of why each image has its answer.
        Records have `subjects` if the model has a finder, or with `region`, `motion` or a table
        of boxes. A video gives `fps` records a second. `draw` is a folder for drawn pictures.
        """
        return list(
            self.iter_predictions(
                inputs,
                task=task,
                top=top,
                batch_size=batch_size,
                fast=fast,
                unknown_rate=unknown_rate,
                max_anomaly=max_anomaly,
                heatmaps=heatmaps,
                region=region,
                motion=motion,
                fps=fps,
                min_score=min_score,
                draw=draw,
                ray=ray,
                **table,
            )
        )

    def iter_predictions(
        self,
        inputs: Any,
        *,
        task: str | None = None,
        top: int = DEFAULT_TOP,
        batch_size: int | None = None,
        fast: bool = False,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        max_anomaly: float | None = None,
        heatmaps: str | os.PathLike[str] | None = None,
        region: Sequence[Any] = (),
        motion: bool = False,
        fps: float | None = None,
        min_score: float | None = None,
        draw: str | os.PathLike[str] | None = None,
        ray: str | None = None,
        **table: Unpack[Table],
    ) -> Iterator[Prediction | Unreadable]:
        """As `predict`, but each record comes as soon as its batch is done."""
        predictor = self._predictor(
            PredictionOptions(_task_name(task), top, batch_size, fast, unknown_rate, max_anomaly)
        )
        search, columns = Search(region, motion, fps, min_score, draw), _columns(**table)
        is_asked = search.is_asked or is_more_than_images(inputs, columns)
        if is_asked and not (heatmaps is ray is None):
            raise BudwoodError("--heatmaps and --ray take only whole, still images.")
        if is_asked or (predictor.manifest.findable(predictor.options.task) and heatmaps is None):
            if ray is not None:
                raise BudwoodError("A finder runs on one machine. Leave out --ray.")
            return predicting.predict(self._spotter(predictor, search), inputs, columns)
        source = predictor.open(inputs, columns)
        preprocessing = self._repository.preprocessing(predictor.manifest)
        decoded = decode(source, preprocessing)
        if heatmaps is not None:
            if ray is not None:
                raise BudwoodError("Heat maps are drawn on one machine. Leave out --ray.")
            records = write_heatmaps(explain(predictor, decoded), expanded(heatmaps))
        elif cluster := self._cluster(ray):
            records = sharded.predict(cluster, predictor, source, preprocessing)
        else:
            records = (record for _, record in self._compiler.quickest(predictor).predict(decoded))
        return track(records, "Predicting", source.count, self._repository.progress)

    def write_predictions(
        self,
        inputs: Any,
        *,
        out: str | os.PathLike[str],
        task: str | None = None,
        top: int = DEFAULT_TOP,
        batch_size: int | None = None,
        fast: bool = False,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        max_anomaly: float | None = None,
        ray: str | None = None,
        **table: Unpack[Table],
    ) -> Written:
        """As `predict`, into Parquet parts in the folder `out`. Run again, a stopped call goes on.

        A folder with answers for another revision, other options or other inputs is refused.
        """
        predictor = self._predictor(
            PredictionOptions(_task_name(task), top, batch_size, fast, unknown_rate, max_anomaly)
        )
        columns, cluster = _columns(**table), self._cluster(ray)
        if is_more_than_images(inputs, columns) or predictor.manifest.findable(_task_name(task)):
            raise BudwoodError("--parquet takes only whole, still images, and no model's finder.")
        resuming.require_apart(expanded(out), inputs)
        source = locate(predictor.open(inputs, columns))
        preprocessing = self._repository.preprocessing(predictor.manifest)
        asked = predictor if cluster else self._compiler.quickest(predictor)
        with nullcontext() if ray is None else connected(ray):
            job = resuming.Job(asked, source, preprocessing, columns, cluster)
            return job.write(expanded(out), self._repository.progress)

    def visits(
        self,
        videos: Any,
        *,
        task: str | None = None,
        fast: bool = False,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        region: Sequence[Any] = (),
        motion: bool = False,
        fps: float | None = None,
        min_score: float | None = None,
        draw: str | os.PathLike[str] | None = None,
    ) -> Iterator[Visit | Unreadable]:
        """A record for each subject, as soon as it has left. Without a finder, by motion."""
        options = PredictionOptions(_task_name(task), fast=fast, unknown_rate=unknown_rate)
        search = Search(region, motion, fps, min_score, draw)
        return predicting.visits(self._spotter(self._predictor(options), search), videos)

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        task: str | None = None,
        fast: bool = False,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        max_anomaly: float | None = None,
        skip_bad: bool = False,
        report: str | os.PathLike[str] | None = None,
        pin: bool = False,
        revision: int | None = None,
        split: str | None = None,
        **table: Unpack[Table],
    ) -> Evaluation | Any:
        """Accuracy on labelled data; of data with splits, on `test`, or else on `val`.

        `report` is a file, which gets the results as one HTML page. With `pin` the model keeps
        these images, and scores each later revision on them. `revision` asks an earlier one.
        On boxes, a model with a finder gives a `BoxEvaluation` instead.
        """
        options = PredictionOptions(_task_name(task), 1, None, fast, unknown_rate, max_anomaly)
        predictor = self._predictor(options, revision)
        columns = _columns(**table)
        source = _labelled(data, labels, "evaluate", split, columns)
        names = {"model": str(self._repository.folder.path), "data": _name_of(data)}
        if source.boxed and predictor.manifest.findable(options.task):
            if pin:
                raise BudwoodError("Only whole images can be pinned, and these have boxes.")
            boxes, faults = finding.evaluate(self._spotter(predictor), source, skip_bad)
            if report is not None:
                write_subjects(expanded(report), boxes, faults, **names)
            return boxes
        preprocessing = self._repository.preprocessing(predictor.opened.manifest)
        quickest, progress = self._compiler.quickest(predictor), self._repository.progress
        found = survey(source, preprocessing, skip_bad=skip_bad, progress=progress)
        result, verdicts = evaluation.evaluate(
            quickest, found, source.split, self._taught(revision), progress
        )
        if pin:
            editing.pin(self._repository, found.read(found.labels), options.task)
        if report is not None:
            examples = list(illustrate(predictor, found, verdicts, progress))
            asked = replace(self.info(), revision=predictor.manifest.revision)
            write_evaluation(expanded(report), result, examples, asked, task=task, **names)
        return result

    def calibrate(
        self,
        data: Any,
        labels: Any = None,
        *,
        precision: float,
        confidence: float = DEFAULT_CONFIDENCE,
        label: str | None = None,
        task: str | None = None,
        split: str | None = None,
        **table: Unpack[Table],
    ) -> Calibration:
        """From now on, accept only answers of which at least `precision` are right.

        With `label`, the promise is of the answers that give that class. The data must be drawn as
        later images will be, and the model must not have been taught it.
        """
        terms = calibration.Terms(precision, confidence, _stored_name(label))
        predictor = self._predictor(PredictionOptions(_task_name(task), 1))
        source = _labelled(data, labels, "calibrate", split, _columns(**table))
        if source.boxed and predictor.manifest.findable(predictor.options.task):
            source = finding.as_found(self._spotter(predictor), source.boxed)
        reading = self._reading(source, needs_labels=True)
        return calibration.calibrate(self._repository, predictor, reading, self._taught(), terms)

    def suggest(
        self,
        inputs: Any,
        *,
        count: int = DEFAULT_SUGGESTIONS,
        task: str | None = None,
        csv: str | os.PathLike[str] | None = None,
        **table: Unpack[Table],
    ) -> list[Suggestion | Unreadable]:
        """The images whose labels would teach the most, best first, and then the unreadable ones.

        `csv` is a file, which gets them as a manifest to fill in and `learn`.
        """
        suggestion.check_count(count)
        if csv is not None:
            atomic.require_replaceable(expanded(csv))
        predictor = self._predictor(PredictionOptions(_task_name(task), 2))
        reading = self._reading(_unlabelled(inputs, _columns(**table)))
        picks = suggestion.suggest(predictor, reading, count)
        if csv is not None:
            worksheet.write(expanded(csv), picks, reading)
        return [*picks.values(), *reading.unreadable]

    def audit(
        self,
        data: Any,
        labels: Any = None,
        *,
        task: str | None = None,
        split: str | None = None,
        **table: Unpack[Table],
    ) -> Findings:
        """Likely wrong labels, then leaks between splits, near-duplicates and unreadable images."""
        columns = _columns(**table)
        source = _labelled(data, labels, "learn", split, columns)
        splits = (
            other_split(data, name, labels, columns=columns) for name in SPLITS if source.split
        )
        others = [each for each in splits if each and each.split != source.split]
        own, *rest = (self._reading(each, needs_labels=True) for each in (source, *others))
        return audit(self._repository.read(), own, rest, _task_name(task))

    def embed(
        self,
        inputs: Any,
        *,
        out: str | os.PathLike[str],
        task: str | None = None,
        **table: Unpack[Table],
    ) -> Embedding:
        """Write each image's path and features as Parquet; with `task`, under its adapter."""
        reading = self._reading(_unlabelled(inputs, _columns(**table)))
        return embedding.embed(self._repository.read(), reading, expanded(out), _task_name(task))

    def info(self, *, verify: bool = False) -> Info:
        """With `verify`, every stored file is also checked against its hash."""
        return describe(self._repository.folder.path, verify=verify)

    def history(self) -> list[RevisionInfo]:
        """The kept revisions, oldest first, each with its time and accuracy."""
        return self.info().revisions

    def rename(self, old: str, new: str, *, task: str | None = None, merge: bool = False) -> int:
        """Give a class another name or, with `merge`, join it to another. Returns the revision."""
        names = stored_name(old), class_name(new), _task_name(task)
        return editing.rename(self._repository, *names, merge)

    def forget(
        self,
        label: str | None = None,
        *,
        task: str | None = None,
        images: Any = None,
        pinned: bool = False,
    ) -> int | Withdrawal:
        """Drop a class or, given only a task, the whole task, and return the revision.

        Given `images`, as `predict` takes them, it withdraws those instead, and says how many.
        With `pinned`, it drops the pinned test set.
        """
        if pinned:
            if any(each is not None for each in (label, task, images)):
                raise BudwoodError("Forget the pinned images by themselves.")
            return editing.pin(self._repository, (), None)
        if images is None:
            return editing.forget(self._repository, _stored_name(label), _task_name(task))
        if label is not None:
            raise BudwoodError("Forget a class or some images, but not both at once.")
        reading = self._reading(_unlabelled(images, FROM_HEADER))
        return editing.withdraw(self._repository, reading, _task_name(task))

    def undo(self, *, checksum: str | None = None) -> int:
        """Step back one revision, or from a damaged one to the newest whole one, and return it.

        Given the current revision's `checksum`, it refuses if another writer has saved since.
        """
        return self._repository.folder.undo(checksum, self._repository.progress).revision

    def redo(self, *, checksum: str | None = None) -> int:
        """Take back an `undo`, until the next change, and return the revision."""
        return self._repository.folder.redo(checksum, self._repository.progress).revision

    def pack(
        self,
        file: str | os.PathLike[str],
        *,
        task: str,
        with_sums: bool = False,
        with_pictures: bool = False,
    ) -> None:
        """Write one task as one file. Only with its sums can it learn more in another model."""
        path, name = expanded(file), _task_name(task)
        self._repository.folder.reading(
            lambda model: tasks.pack(model, path, name, with_sums, with_pictures)
        )

    def add(
        self,
        file: str | os.PathLike[str],
        *,
        task: str | None = None,
        keep: int | None = None,
        into: str | None = None,
    ) -> int:
        """Take in a packed task, under the name `task` if given, and return the revision.

        In a new or empty folder, it makes a model with the task's backbone and image size.
        The task's pictures come in only as far as the model keeps any, which `keep` sets.
        With `into`, it joins that task, which is then as if it had been taught the images of both.
        """
        return tasks.add(self._repository, expanded(file), _task_name(task), keep, _task_name(into))

    def export(
        self, folder: str | os.PathLike[str], *, task: str | None = None, int8: bool = False
    ) -> None:
        """Write the model, or one task, as ONNX, with its labels and an example.

        With `int8` it is about a quarter of the size, and computes as `fast` does.
        """
        exporting.export(self._repository, expanded(folder), _task_name(task), int8)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    @property
    def _repository(self) -> Repository:
        """With all that has been observed in it, so that no verb works on an outdated model."""
        self.flush()
        return self._main_repository.for_this_thread()

    def _predictor(self, options: PredictionOptions, revision: int | None = None) -> Predictor:
        return Predictor(self._repository.read(revision), self._repository.device, options)

    def _cluster(self, address: str | None) -> Cluster | None:
        return None if address is None else Cluster(address, self._may_use_gpus)

    def _spotter(self, predictor: Predictor, search: Search | None = None) -> Spotter:
        return Spotter(self._repository, self._compiler.quickest(predictor), search or Search())

    def _reading(self, source: Source, *, needs_labels: bool = False) -> Reading:
        preprocessing = self._repository.preprocessing(self._repository.read().manifest)
        return Reading(source, preprocessing, self._repository.progress, needs_labels)

    def _taught(self, revision: int | None = None) -> Taught:
        repository = self._repository
        return repository.folder.reading(lambda _: Taught(repository.read(revision).method))


def repository_of(model: Model) -> Repository:
    """For the server, which reads from the same loaded backbone that its `Model` changes."""
    return model._main_repository.for_this_thread()


def _columns(
    columns: Columns = FROM_HEADER,
    images: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
) -> Columns:
    return columns.given(images, encoding)


def _labelled(
    data: Any, labels: Any, purpose: Purpose, split: str | None, columns: Columns
) -> Source:
    if isinstance(data, Source):  # as the server's uploads are
        return data
    return open_labelled(data, labels, purpose=purpose, split=split, columns=columns)


def _whole(source: Source) -> Source:
    if source.boxed:
        raise DataError("A stream takes whole images. Teach boxes with `learn`.")
    return source


def _name_of(data: Any) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else "images in memory"


def _unlabelled(inputs: Any, columns: Columns) -> Source:
    return inputs if isinstance(inputs, Source) else open_unlabelled(inputs, columns=columns)


def _class_name(label: str | None) -> str | None:
    return None if label is None else class_name(label)


def _stored_name(label: str | None) -> str | None:
    return None if label is None else stored_name(label)


def _task_name(task: str | None) -> str | None:
    try:
        return None if task is None else stored_name(task)
    except DataError as error:
        raise BudwoodError(f"That task name will not do: {error}.") from error
