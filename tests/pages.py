"""What holds for every page."""

import html
import re
from pathlib import Path


def verdict(path):
    """The verdict under the title of a page that refers to nothing outside itself."""
    page = re.sub(r'src="data:image/png;base64,[\w+/=]+"', "", Path(path).read_text("utf-8"))
    assert not re.search(r"src=|href=|url\(|@import|<script|<b>|://", page)
    return html.unescape(re.search(r'</h1>\s*<p class="verdict \w+">([^<]+)</p>', page)[1])
