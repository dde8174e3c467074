import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from tasks import DutyCycle

import tailbound
from tailbound.envs import Discrete, Team

NASTY = "<script>$x^$</script>"


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_with_the_verdict_first(example_run):
    page = (example_run.folder / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="(.*?)"', page)
    assert len(sources) == 13
    for source in sources:
        picture = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
        assert ElementTree.fromstring(picture).tag.endswith("svg")
    assert page.index("Every limit is met</h1>") < page.index("<img") < page.index("at_most = 0.1")


def test_names_stay_text(tmp_path):
    env = DutyCycle()
    env.teams = (Team([NASTY, "=1+1"], Discrete(2)),)
    limits = [env.limits[0] | {"name": NASTY}]
    spec = {"limits": limits, "train": {"steps": 1e4}, "check": {"episodes": 500}}
    tailbound.train(spec, tmp_path, env=env)
    page = Tags((tmp_path / "report.html").read_text())
    assert "script" not in page.tags
    assert f"{NASTY} [=1+1]" in page.text
