"""`zerortt crawl`"""

from zerortt.cli.studies import study_command
from zerortt.options.studies import CrawlOptions


@study_command(CrawlOptions)
def crawl() -> None:
    """Load each site's front page in headless Chromium, and store its domain tree.

    \b
    Examples:
      zerortt crawl top-1m.csv --top 1000 --contact https://example.com/about-our-scan
      zerortt crawl www.example.com --timing
    """
