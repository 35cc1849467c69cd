"""A module on a GPU stays where it is, and only CPU copies of it are sent to workers."""

import pickle
from types import SimpleNamespace

import msgspec

from flagfall.inputs.config import DataSettings
from flagfall.models.network.estimator import NetworkSettings


class FakeModule:
    """As much of a torch module as the settings use."""

    def __init__(self, is_cuda):
        self.weight = SimpleNamespace(is_cuda=is_cuda)

    def __call__(self, *tensors):
        raise NotImplementedError

    def parameters(self):
        return [self.weight]

    def buffers(self):
        return []

    def state_dict(self):
        return {"weight": self.weight}

    def cpu(self):
        self.weight.is_cuda = False
        return self


def test_checking_changes_no_setting():
    settings = NetworkSettings(kind="network", module=FakeModule(True), loss=FakeModule(True))
    before = msgspec.structs.asdict(settings)
    settings.check(DataSettings(target="y"))
    assert msgspec.structs.asdict(settings) == before
    assert settings.module.weight.is_cuda
    assert settings.loss.weight.is_cuda


def test_pickled_settings_hold_cpu_copies_and_keep_the_rest():
    settings = NetworkSettings(kind="network", module=FakeModule(True), loss=FakeModule(True), epochs=7)
    sent = pickle.loads(pickle.dumps(settings))
    assert not sent.module.weight.is_cuda
    assert not sent.loss.weight.is_cuda
    assert settings.module.weight.is_cuda
    assert settings.loss.weight.is_cuda
    assert msgspec.structs.replace(sent, module=None, loss=None) == NetworkSettings(kind="network", epochs=7)


def test_a_module_on_the_cpu_is_not_copied():
    module = FakeModule(False)
    assert NetworkSettings(module=module).on_cpu().module is module
