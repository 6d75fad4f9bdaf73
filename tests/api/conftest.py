from tests.support.clusters import scheduler as scheduler
