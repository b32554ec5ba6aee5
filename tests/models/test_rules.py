"""After any sequence of trainings, label changes, approvals and rollbacks, the rules of what serves hold."""

import contextlib
import random
import shutil
from collections import Counter

import pytest
from sklearn.metrics import roc_auc_score
from sqlalchemy import select

from hepaflow.db.connection import exclusive
from hepaflow.db.decisions import Decider
from hepaflow.db.enums import Command
from hepaflow.db.errors import SetupError
from hepaflow.db.tables import labels, models, patients, predictions, problems, splits, studies
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.dispatch.queues import open_queues
from hepaflow.orchestrator.kinds import model_kind
from hepaflow.orchestrator.models import promotion
from hepaflow.orchestrator.runs.leases import held
from hepaflow.orchestrator.runs.pipeline import Pipeline, begin_run
from hepaflow.orchestrator.settings import load_settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.tasks.predict import kept_features
from tests.models.cohorts import give, write_patients
from tests.users import Hepaflow

pytestmark = pytest.mark.xdist_group("rules")

STEPS = 36


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A workspace with features and no model. The arterial phase misleads in `train`, and some lesions lack a phase."""
    folder = tmp_path_factory.mktemp("rules")
    rows = write_patients(folder, range(104), {"arterial": {"train": 200, "validation": 6, "test": 6}, "venous": 42})
    rows += write_patients(folder, range(104, 112), {"venous": 42}) + write_patients(
        folder, range(112, 120), {"arterial": 6}
    )
    give(Hepaflow(folder / "workspace", models=","), rows)
    return folder / "workspace"


class World:
    """It works out what should hold from the labels, the features and the models' files alone."""

    def __init__(self, settings, site, queues, chance, caution):
        self.caution = caution
        self.settings, self.site, self.queues, self.chance = settings, site, queues, chance
        self.kind, self.learned, self.history = model_kind("lsr"), {}, []
        self.truth = dict(self.ask(select(*labels.c["study_id", "value"])))
        self.seen = Counter()

    def ask(self, query):
        with self.site.engine.connect() as connection:
            return connection.execute(query).all()

    def lesions(self, split=None, phases="arterial"):
        with self.site.engine.connect() as connection:
            found = (cohort := Cohort(connection)).samples(connection, cohort.targets[0])
        return [each for each in found if each.split == split and each.has(phases.split("+"))] if split else found

    def data(self, model):
        return {(x.id, x.label, x.group) for x in self.lesions("train", model.phases) if x.label is not None}

    def served(self):
        return {row.lesion_id: row.model_id for row in self.ask(predictions.select().filter_by(current=True))}

    def step(self):
        actions = {self.train: 4, self.relabel: 2, self.rename: 1, self.approve: 3, self.roll_back: 2}
        (action,) = self.chance.choices(list(actions), list(actions.values()))
        before, served = {row.id: row for row in self.ask(models.select())}, self.served()
        settings = self.settings.with_values({"require_approval": self.chance.random() < self.caution})
        with held(self.site.engine, run_id := begin_run(self.site, Command.OTHER, {})):
            pipeline = Pipeline(settings, self.site, Dispatcher(self.site, self.queues, run_id))
            with contextlib.suppress(SetupError):
                action(pipeline)
                self.seen[action.__name__] += 1
            assert pipeline.learn([self.kind], trained=[]) == []
            pipeline.review()
        now = {row.id: row for row in self.ask(models.select())}
        self.learned |= {key: self.data(now[key]) for key in now.keys() - before.keys()}
        self.check_figures(now)
        self.check_serving(now)
        if action in (self.train, self.approve):
            self.check_promotions(self.before if action == self.train else before, now, by_rule=action == self.train)
            if champions_of(before) != champions_of(now):
                self.history.append(champions_of(before))
        if action == self.roll_back and champions_of(before) != champions_of(now):
            assert self.served() != served
            while self.history.pop() != champions_of(now):  # It has gone back to an earlier state, exactly.
                pass

    def train(self, pipeline):
        """On the data as they are, after a small change, or with the training labels spoilt."""
        self.chance.choice([lambda _: None, self.rename, self.withdraw_one, self.withdraw_one, self.spoil])(pipeline)
        pipeline.review()
        self.before = {row.id: row for row in self.ask(models.select())}
        pipeline.train(self.kind, challenge=True)

    def rename(self, _):
        with self.site.engine.begin() as connection:
            connection.execute(patients.update().filter_by(id=1).values(key=str(self.chance.random())))

    def withdraw_one(self, _):
        self.relabel(_, "train", 0)
        with self.site.engine.begin() as connection:
            connection.execute(labels.delete().filter_by(study_id=self.chance.choice(self.lesions("train")).study_id))

    def spoil(self, _):
        self.relabel(_, "train", self.chance.choice([0.3, 1]))

    def relabel(self, _, split=None, share=None):
        """Spoils a share of one split's labels, and mends the rest."""
        split = split or self.chance.choice(["train", "validation"])
        share = self.chance.choice([0, 0, 0, 0.1, 0.4, 1]) if share is None else share
        own = (
            select(studies.c.id)
            .join(splits, splits.c.patient_id == studies.c.patient_id)
            .where(splits.c.split == split)
        )
        with self.site.engine.begin() as connection:
            for key in sorted(connection.scalars(own)):
                value = self.truth[key] != (self.chance.random() < share)
                connection.execute(labels.update().filter_by(study_id=key).values(value=value))

    def approve(self, pipeline):
        if not (waiting := self.ask(select(models.c.id).filter_by(standing="awaiting").order_by(models.c.phases))):
            raise SetupError
        with exclusive(self.site.engine) as connection:
            promotion.promote(
                Decider(connection, pipeline.dispatcher.run_id, "ada"), self.chance.choice(waiting).id, False
            )

    def roll_back(self, pipeline):
        with exclusive(self.site.engine) as connection:
            promotion.roll_back_latest(Decider(connection, pipeline.dispatcher.run_id, "ada"))

    def auc(self, model):
        members = self.lesions("validation", model.phases)
        content, kept = kept_features(self.site, model, [each.inputs_in(model.phases.split("+")) for each in members])
        return roc_auc_score([each.label for each in members], content.probabilities(kept))

    def is_sound(self, model):
        truths = Counter(each.label for each in self.lesions("validation", model.phases))
        return (
            model.kept > 0 and model.cv_auc > 0.5 and (min(truths[True], truths[False]) < 10 or self.auc(model) > 0.5)
        )

    def check_figures(self, now):
        for model in now.values():
            if model.standing in ("champion", "awaiting"):
                assert model.changed == len(self.learned[model.id] - self.data(model))
                assert model.validation_auc is not None
            assert model.validation_auc in (None, pytest.approx(self.auc(model)))
            assert not model.validated or model.validation_auc > 0.5

    def check_serving(self, now):
        sound, served = [now[key] for key in champions_of(now) if self.is_sound(now[key])], self.served()
        unserved = {row.lesion_id for row in self.ask(problems.select().filter_by(code="no-model"))}
        for lesion in self.lesions():
            able = {(x.validated, x.cv_auc) for x in sound if lesion.has(x.phases.split("+"))}
            model = now.get(served.get(lesion.id))
            assert (model and (model.validated, model.cv_auc)) == max(able, default=None)
            assert (lesion.id in unserved) == (bool(now) and not able)

    def check_promotions(self, before, now, by_rule):
        for model in now.values():
            if (
                model.standing not in ("champion", "awaiting")
                or getattr(before.get(model.id), "standing", "") == model.standing
            ):
                continue
            peers = [each for each in before.values() if each.phases == model.phases and each.id != model.id]
            displaced = [
                x for x in peers if x.standing in ("champion", "awaiting") and now[x.id].standing != x.standing
            ]
            assert self.is_sound(model)
            assert model.validated or not any(each.validated for each in displaced)
            assert not by_rule or all(
                labels_of(self.learned[x.id]) != labels_of(self.learned[model.id])
                for x in peers
                if x.standing == "withdrawn"
            )


def labels_of(data):
    return {(key, label) for key, label, _ in data}


def champions_of(rows):
    return {key for key, model in rows.items() if model.standing == "champion"}


@pytest.mark.parametrize("seed", range(2))
def test_the_rules_hold_after_every_step(measured, tmp_path, seed):
    settings = load_settings(shutil.copytree(measured, tmp_path / "workspace"), slots=1)
    with open_queues(settings, site := open_site(settings)) as queues:
        world = World(settings, site, queues, random.Random(seed), caution=(0.1, 0.9)[seed % 2])
        for _ in range(STEPS):
            world.step()
    site.engine.dispose()
    print(world.seen)
    assert world.seen["roll_back"] + world.seen["approve"] > 1
