import pytest
from toys import accuracy, blobs, trained

from tceem_avalanche import ExpertEnsemble, options, registry
from tceem_avalanche.errors import PluginError, TceemError, TceemWarning

CENTRE = """
from tceem_avalanche import options
from tceem_avalanche import InDomainModel

class Centre(InDomainModel):
    def __init__(self, power=2):
        self.power = power

    def fit(self, samples):
        self.centre = samples.features.mean(0)

    def score(self, samples):
        return -(samples.features - self.centre).norm(self.power, dim=1)
"""


def test_a_plugin_is_found_with_its_options(install):
    install("centres", CENTRE, centre="Centre")
    assert registry.create("selectors", "centre:power=1.5").power == 1.5
    assert accuracy(trained(selector="centre"), blobs()) > 0.9


def test_a_broken_plugin_is_named_and_the_others_work(install, cli):
    install("faulty", "import a_missing_module", broken="Broken")
    with pytest.raises(PluginError, match=r"'broken' from faulty 1\.0 .*a_missing_module"):
        registry.load("selectors", "broken")
    listing = cli("list")
    assert listing.exit_code == 0
    assert "subspace" in listing.stdout
    assert listing.stderr.count("faulty") == 1


def test_a_clash_names_both_packages(install):
    install("one", CENTRE, same="Centre", lof="Centre")
    install("two", CENTRE, same="Centre")
    with pytest.raises(PluginError, match=r"(?=.*one 1\.0)(?=.*two 1\.0)"):
        registry.load("selectors", "same")
    with pytest.warns(TceemWarning, match=r"one 1\.0"):
        assert registry.load("selectors", "lof").__name__ == "LocalOutlierFactor"


def test_loading_names_a_missing_plugin(install, tmp_path):
    info = install("centres", CENTRE, centre="Centre")
    trained(selector="centre", expert="mlp:hidden=4").save(tmp_path / "model")
    (info / "entry_points.txt").unlink()
    registry.entries.cache_clear()
    with pytest.raises(PluginError, match=r"'centre'.*not installed"):
        ExpertEnsemble.load(tmp_path / "model")


def test_an_edited_plugin_does_not_reuse_results(install, tmp_path):
    from tceem_avalanche.bench import run_experiment

    keys = []
    for version, source in (
        ("1.0", CENTRE),
        ("1.0", CENTRE),
        ("2.0", CENTRE),
        ("2.0", CENTRE + "# edit"),
    ):
        install("centres", source, version, centre="Centre")
        settings = {"experiences": 1, "training": {"epochs": 1}, "report": False}
        keys += list(run_experiment(methods="tceem:centre", out=tmp_path, **settings)["key"])
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:/x", "resnet19"])
def test_only_timms_own_names_are_accepted(name):
    with pytest.raises(TceemError, match="Unknown timm model"):
        registry.create("features", "timm", {"model": name})


def test_a_plugin_may_annotate_with_names_that_only_a_type_checker_imports():
    def plugin(rank: OnlyChecked = 3):  # noqa: F821
        return rank

    assert options.checked(plugin, {"rank": "5"}, "plugin") == {"rank": 5}
