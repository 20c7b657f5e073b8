"""Reads a report as a browser would."""

from html.parser import HTMLParser

from pipelines.report import write_report
from pipelines.run.folder import RunFolder


class Page(HTMLParser):
    """`texts` are the pieces of visible text in order, and `tags` each tag with its attributes."""

    def __init__(self, html):
        super().__init__()
        self.texts, self.tags = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("style", "title"):
            self.texts.append(data.strip())

    @property
    def text(self):
        return " ".join(" ".join(self.texts).split())


def page_of(outcome, path):
    folder = RunFolder(path)
    write_report(outcome, folder)
    return Page(folder.report.read_text(encoding="utf-8"))
