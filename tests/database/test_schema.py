import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from hepaflow.db import schema, tables
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.workers import versions


def test_the_migrations_give_the_tables(site):
    with site.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        head = ScriptDirectory.from_config(schema.alembic_config(connection)).get_current_head()
        assert schema.revision(connection) == head == schema.REVISION


def test_a_later_schema_is_refused(site):
    with site.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="later hepaflow"):
        schema.upgrade(site.engine, versions.METHODS)


def test_another_installation_s_store_is_refused(site, tmp_path):
    other = Installation(f"sqlite:///{tmp_path}/other", site.store_root)
    schema.upgrade(other.engine, versions.METHODS)
    with pytest.raises(SetupError, match="does not belong"):
        other.join()
    other.engine.dispose()


def test_a_damaged_artifact_is_noticed(site):
    name = site.store.put(b"weights", ".json")
    assert site.store.get(name) == b"weights"
    site.store.path(name).write_bytes(b"weigh")
    with pytest.raises(SetupError, match="damaged"):
        site.store.get(name)
