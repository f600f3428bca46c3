"""Takes the notice that a run is not published off its page, once the run is."""

import re

from scalable_hc.sources import files

# Users' text is escaped, so it can neither begin nor end a match. The second form is format 1's.
_NOTICE = re.compile(
    rb'<aside id="status">.*?</aside>|<p class="note">This run was (held|staged).*?</p>', re.DOTALL
)


def mark_published(report_path: str) -> None:
    if files.exists(report_path):
        files.write(report_path, _NOTICE.sub(b"", files.read(report_path), count=1))
