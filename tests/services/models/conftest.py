import pytest

from tests.support.jobs import FAST_OVERRIDES, get_active_model_id
from timbre.corpus import read_corpus
from timbre.services.models.model_registry import register_bundle
from timbre.training.pipeline import train_model


@pytest.fixture(scope="session")
def second_bundle_directory(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("second-bundle")
    train_model(read_corpus(corpus)[:48], directory, "tiny", overrides=FAST_OVERRIDES, thread_count=1)
    return directory


@pytest.fixture
def app_with_two_models(open_app, create_database, second_bundle_directory):
    """The application, the id of its active model, and the id of a second stored model."""
    app = open_app(create_database(lockout_attempts=0))
    with app.services.database.begin_transaction() as transaction:
        second_bundle = register_bundle(transaction, second_bundle_directory)
    return app, get_active_model_id(app.admin), second_bundle.id
