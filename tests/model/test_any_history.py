"""Any run of verbs leaves the model holding what a plain record of images and labels says."""

from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pictures import digits

from budwood import Model, ModelError
from budwood.model import repository_of
from budwood.store import Folder
from budwood.store.revisions import KEPT_REVISIONS

IMAGES, PROBES = digits("012", 2)[0], digits("01", 1, skip=100)[0]
TASKS, LABELS = st.sampled_from("ABC"), st.sampled_from("xyz")
LESSONS = st.dictionaries(st.integers(0, len(IMAGES) - 1), LABELS, min_size=1)


class Task(NamedTuple):
    labels: dict[int, str]  # by image
    has_sums: bool = True


class Revision(NamedTuple):
    number: int
    tasks: dict[str, Task]
    answers: dict


def answers_of(model, tasks):
    """By task, and under None as routed."""
    return {task: model.predict(PROBES, task=task) for task in [*tasks, None] if tasks}


def scored(predictions):
    return [(each.top, each.unknown) for each in predictions]


class Verbs(RuleBasedStateMachine):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.history = [Revision(0, {}, {})]
        self.undone = []
        self.packed = None

    @property
    def now(self):
        return self.history[-1]

    def some_task(self, data):
        return data.draw(st.sampled_from(sorted(self.now.tasks)))

    def becomes(self, name, task):
        """The task is now this, or gone if it has no images. No other task's answers move."""
        before = self.now
        tasks = {key: each for key, each in (before.tasks | {name: task}).items() if each.labels}
        if tasks == before.tasks:
            return
        kept = [revision for revision in self.history if revision.number][1 - KEPT_REVISIONS :]
        self.undone = []
        self.history = [*kept, Revision(before.number + 1, tasks, answers_of(self.model, tasks))]
        for other in tasks.keys() - {name}:
            assert self.now.answers[other] == before.answers[other]

    @initialize(lesson=LESSONS, data=st.data(), with_sums=st.booleans())
    def start(self, lesson, data, with_sums):
        self.learn("A", lesson)
        self.pack(data, with_sums)
        self.add("B")

    @rule(name=TASKS, lesson=LESSONS)
    def learn(self, name, lesson):
        task = self.now.tasks.get(name, Task({}))
        data = [IMAGES[number] for number in lesson], list(lesson.values())
        if not task.has_sums:
            with pytest.raises(ModelError, match="without its sums"):
                self.model.learn(*data, task=name)
            return
        update = self.model.learn(*data, task=name, adapter="head")
        new, same = lesson.keys() - task.labels.keys(), lesson.items() & task.labels.items()
        assert (update.images, update.already_learned) == (len(new), len(same))
        assert update.relabelled == len(lesson) - len(new) - len(same)
        self.becomes(name, Task(task.labels | lesson))

    @precondition(lambda self: self.now.tasks)
    @rule(data=st.data(), new=st.sampled_from("wxyz"))
    def rename(self, data, new):
        task = self.now.tasks[name := self.some_task(data)]
        old = data.draw(st.sampled_from(sorted(task.labels.values())))
        if new in task.labels.values():
            with pytest.raises(ModelError, match="already"):
                self.model.rename(old, new, task=name)
            return
        self.model.rename(old, new, task=name)
        labels = {number: new if label == old else label for number, label in task.labels.items()}
        self.becomes(name, task._replace(labels=labels))

    @precondition(lambda self: self.now.tasks)
    @rule(data=st.data())
    def forget(self, data):
        task = self.now.tasks[name := self.some_task(data)]
        gone = data.draw(st.sampled_from([*sorted(task.labels.values()), None]))
        self.model.forget(gone, task=name)
        labels = {n: label for n, label in task.labels.items() if gone not in (None, label)}
        self.becomes(name, task._replace(labels=labels))

    @rule()
    def undo(self):
        if self.now.number == 1:
            assert (self.model.undo(), Folder(self.model.path).redo().revision) == (0, 1)
            return
        if len(self.history) == 1:
            with pytest.raises(ModelError, match="nothing to undo"):
                self.model.undo()
            return
        self.model.undo()
        self.undone.append(self.history.pop())
        assert answers_of(self.model, self.now.tasks) == self.now.answers

    @rule()
    def redo(self):
        if not self.undone:
            with pytest.raises(ModelError, match="nothing to redo"):
                Folder(self.model.path).redo()
            return
        Folder(self.model.path).redo()
        self.history.append(self.undone.pop())
        assert answers_of(self.model, self.now.tasks) == self.now.answers

    @precondition(lambda self: self.now.tasks)
    @rule(data=st.data(), with_sums=st.booleans())
    def pack(self, data, with_sums):
        task = self.now.tasks[name := self.some_task(data)]
        file, with_sums = self.model.path.with_suffix(".task"), with_sums and task.has_sums
        self.model.pack(file, task=name, with_sums=with_sums)
        self.packed = file, Task(task.labels, with_sums), self.now.answers[name]

    @rule(name=st.sampled_from("CBA"))
    def add(self, name):
        file, task, answers = self.packed
        if name in self.now.tasks:
            with pytest.raises(ModelError, match="already"):
                self.model.add(file, task=name)
            return
        self.model.add(file, task=name)
        self.becomes(name, task)
        assert scored(self.now.answers[name]) == scored(answers)

    @invariant()
    def the_folder_holds_the_record(self):
        stored = Folder(self.model.path).current()
        counts = {name: Counter(task.labels.values()) for name, task in self.now.tasks.items()}
        assert {expert.name: expert.classes for expert in stored.contents.experts} == counts
        numbers = [revision.revision for revision in self.model.info().revisions]
        assert numbers == [revision.number for revision in self.history]

    @invariant()
    def loading_it_afresh_changes_no_answer(self):
        afresh = Model(self.model.path)
        repository_of(afresh).backbones = repository_of(self.model).backbones  # to save time
        assert answers_of(afresh, self.now.tasks) == self.now.answers


def test_any_history_of_verbs(new_model):
    quick = settings(max_examples=10, stateful_step_count=14)
    run_state_machine_as_test(lambda: Verbs(new_model(image_size=16)), settings=quick)
