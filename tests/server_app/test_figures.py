"""A run's figures, as matplotlib objects and as files."""

import pickle
import sys
import warnings
from pathlib import Path
from xml.dom import minidom

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from benchmarks.effects.studies import FAMILIES, study
from server_app.report.figures import registry
from server_app.report.figures.chart import Chart

from support import as_file, command, regressions


@pytest.fixture
def with_sites(run):
    """Return a run of GTVMin against `local`, whose sites have the given names."""

    def with_sites(*names):
        frame = regressions([[1, 2]] * len(names), rows=60).assign(site=np.repeat(names, 60))
        return run(as_file(frame), {"gtv.alpha": 1}, strategy="gtv", baselines="local")

    return with_sites


def dots(figure):
    """Return the places of a figure's named points."""
    return np.vstack([x.get_xydata() for x in figure.axes[0].lines if x.get_gid()])


def texts(svg):
    return [x.firstChild.data for x in minidom.parseString(svg).getElementsByTagName("text")]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_forest_plot_draws_each_sites_interval_and_the_common_one(run, family):
    rows = study(family, 9, False, True, 0).rows
    saved = run(as_file(rows), FAMILIES[family], {"data.features": "dose"}, strategy="mixed")
    ratio, tables = saved.result["effects"]["ratio"], saved.tables
    sites, (common, *_), (summary,) = (
        (np.exp if ratio else np.array)(
            x.query("term == 'dose'")[["low", "estimate", "high"]].to_numpy()
        )
        for x in (tables["site_effects"], tables["effects"], tables["meta_analysis"])
    )
    (ax,) = (figure := saved.figures()["effect dose"]).axes
    null, intervals, _, prediction = ax.lines
    low, high, _ = intervals.get_xdata().reshape(-1, 3).T
    np.testing.assert_allclose(np.c_[low, dots(figure)[:, 0], high], sites)
    np.testing.assert_allclose([x.get_xy()[:3, 0] for x in ax.patches], [common, summary])
    assert prediction.get_xdata()[0] < summary[0]
    assert (null.get_xdata()[0], ax.get_xscale()) == ((1, "log") if ratio else (0, "linear"))
    names = {text.get_position()[1]: text.get_text() for text in ax.texts[::4]}
    assert [names[y] for y in dots(figure)[:, 1]] == tables["site_effects"]["site"].tolist()


@pytest.mark.parametrize(("constant", "named"), [(2, False), (20, True)])
def test_a_forest_of_many_sites_has_only_those_with_an_estimate(run, constant, named):
    rows = regressions([[1, 2]] * 45)
    rows.loc[rows["site"] < f"s{constant:02}", "x0"] = 1
    figure = run(as_file(rows), strategy="study").figures()["effect x0"]
    (ax,), shown = figure.axes, 45 - constant
    assert len(dots(figure)) == shown
    assert ax.get_ylabel() == ("" if named else f"{shown} sites")
    assert {"rows", "95% interval", "weight"} <= {x.get_text() for x in ax.texts}


def test_the_gains_are_those_of_the_comparison(with_sites):
    saved = with_sites("a", "b", "c")
    places, table = dots(saved.figures()["gains"]), saved.comparison
    np.testing.assert_allclose(places[places[:, 1].argsort(), 0], table["gain"] / table["alone"])


def test_a_map_has_the_sites_where_their_coordinates_say_and_is_not_stretched(run):
    frame = regressions([[1, 2]] * 3)
    frame[["lat", "lon"]] = np.repeat([[60, 20], [61, 20], [60, 22]], 20, axis=0)
    figure = run(as_file(frame), {"data.coordinates": "lat,lon"}, strategy="gtv").figures()[
        "groups"
    ]
    figure.savefig("map.svg")
    origin, north, east = figure.axes[0].transData.transform([[20, 60], [20, 61], [22, 60]])
    assert sorted(dots(figure).tolist()) == [[20, 60], [20, 61], [22, 60]]
    assert (east - origin)[0] == pytest.approx(
        2 * np.cos(np.radians(60.5)) * (north - origin)[1], rel=0.01
    )


@pytest.mark.long
def test_the_command_writes_the_same_files_whatever_the_users_style(with_sites, cli):
    saved = with_sites("a", "b")
    for kind, start in {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        code, printed = cli("figures", saved.path, "--format", kind)
        paths = [*map(Path, printed.splitlines())]
        assert (code, paths[0]) == (0, saved.path / f"figures/01-gains.{kind}")
        assert paths[0].read_bytes().startswith(start)
        with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
            before = dict(matplotlib.rcParams.copy())
            again = saved.write_figures("again", kind)
            assert dict(matplotlib.rcParams.copy()) == before
        assert [x.read_bytes() for x in again] == [x.read_bytes() for x in paths]
    assert "Choose svg, pdf or png" in cli("figures", saved.path, "--format", "doc")[0]
    assert "has no figures" in cli("figures", saved.export("a").path)[0]


def test_a_figure_is_matplotlibs_and_shows_itself_in_a_notebook(with_sites):
    figure = pickle.loads(pickle.dumps(with_sites("a", "b").figures()["gains"]))
    figure.axes[0].set_title("Figure 2")
    assert isinstance(figure, Figure)
    assert "Figure 2" in texts(figure._repr_svg_())


def test_names_stay_text_in_any_script(with_sites):
    names = r"$\frac$ or $5", "_Zürich", "東京", "दिल्ली", "Київ"
    saved = with_sites(*names, "bell\a")
    with warnings.catch_warnings(action="error", category=UserWarning):
        figures = saved.figures()
        for name in "gains", "groups":
            assert {*names, r"bell\x07"} <= set(texts(figures[name]._repr_svg_()))
        assert "東京" in saved.report().read_text("utf-8")


def test_a_pdf_falls_back_on_a_font_that_has_the_character(with_sites):
    # DejaVu Sans lacks this kana. The STIX fonts that come with matplotlib have it.
    with warnings.catch_warnings(action="error", category=UserWarning):
        with_sites("の", "b").figures()["gains"].savefig("gains.pdf")
    assert b"LastResort" not in Path("gains.pdf").read_bytes()
    assert b"Type3" not in Path("gains.pdf").read_bytes()


def test_a_character_that_no_font_has_gets_one_warning_with_a_remedy(with_sites):
    figure = with_sites("a", "b").figures()["gains"]
    figure.axes[0].set_title("\U0010fffd")
    with pytest.warns(UserWarning, match="Save the figure as SVG") as caught:
        figure.savefig("gains.pdf")
    assert len(caught) == 1


def test_a_new_figure_takes_one_function_and_one_line(with_sites, monkeypatch):
    def sizes(result, history):
        chart = Chart("sizes", "Rows at each site")
        chart.ax.plot([site.rows for site in result.data.sites.values()])
        yield chart

    saved = with_sites("a", "b")
    monkeypatch.setitem(registry.FIGURES, sizes, "scores")
    assert 'aria-label="Rows at each site"' in saved.report().read_text("utf-8")
    assert saved.write_figures()[-1].name.endswith("-sizes.svg")


@pytest.mark.long
def test_only_drawing_loads_matplotlib_and_jinja_and_nothing_loads_pyplot():
    as_file(regressions([[1, 2]] * 2))
    script = """
import sys
def loaded():
    print(sorted({"jinja2", "matplotlib", "matplotlib.pyplot"} & set(sys.modules)))
import fedkin
assert "numpy" not in sys.modules
import client_app.app, fedkin.cli, fedkin.deploy.node, fedkin.deploy.services
data = {"path": "sites.csv", "site-column": "site", "target": "y"}
run = fedkin.run(data=data, strategy="gtv", report=False, quiet=True)
run.predict("sites.csv")
loaded()
run.report()
loaded()
"""
    ran = command(sys.executable, "-c", script)
    assert ran.stdout == "[]\n['jinja2', 'matplotlib']\n", ran.stderr
