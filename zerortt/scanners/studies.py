"""Every study by name."""

from zerortt.engine.study import Study
from zerortt.options.base import StudyOptions
from zerortt.scanners.audit.study import Audit
from zerortt.scanners.churn import Churn
from zerortt.scanners.crawl import Crawl
from zerortt.scanners.lifetime import Lifetime
from zerortt.scanners.rotation import Rotation
from zerortt.scanners.scan import Scan
from zerortt.scanners.sharing import Sharing

STUDIES: dict[str, type[Study[StudyOptions]]] = {
    study.name: study for study in (Scan, Churn, Lifetime, Rotation, Sharing, Crawl, Audit)
}
