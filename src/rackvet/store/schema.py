"""The tables. A store's format is the number of these scripts that it has been through; released ones never change."""

FORMAT_1 = """
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, runbook TEXT NOT NULL, started REAL NOT NULL,
        summary BLOB NOT NULL, plan BLOB NOT NULL, run BLOB NOT NULL);
    CREATE TABLE evidence (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, node TEXT NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (run, node));
    CREATE TABLE statuses (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, node TEXT NOT NULL, status TEXT NOT NULL,
        PRIMARY KEY (run, node)) WITHOUT ROWID;
    CREATE TABLE changes (run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, node TEXT, result BLOB NOT NULL);
    CREATE INDEX changes_by_run ON changes (run);
    CREATE TABLE open_problems (runbook TEXT PRIMARY KEY, problems BLOB NOT NULL);
    CREATE TABLE memories (
        runbook TEXT NOT NULL, node TEXT NOT NULL, written REAL NOT NULL, memories BLOB NOT NULL,
        PRIMARY KEY (runbook, node));
    CREATE TABLE unfinished (id TEXT PRIMARY KEY, started REAL NOT NULL, run BLOB NOT NULL);
    CREATE TABLE checkpoints (
        run TEXT NOT NULL REFERENCES unfinished ON DELETE CASCADE, node TEXT NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (run, node));
    CREATE TABLE silences (id INTEGER PRIMARY KEY AUTOINCREMENT, until REAL NOT NULL, silence BLOB NOT NULL);
    CREATE TABLE journal (id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, entry BLOB NOT NULL);
    CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, message BLOB NOT NULL)
"""

# A series is one part with one list of fields, so a run adds only the values: a JSON array in the order of that list.
# The CROSS JOINs fix the order of the loops, which keeps a question about a few parts or one run from reading them all.
FORMAT_2 = """
    CREATE TABLE retention (seconds REAL NOT NULL);
    ALTER TABLE silences ADD COLUMN made REAL NOT NULL DEFAULT 0;
    CREATE TABLE unmeasured (run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE);
    INSERT INTO unmeasured SELECT seq FROM runs;
    CREATE TABLE sightings (run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, sighting BLOB NOT NULL);
    CREATE TABLE layouts (id INTEGER PRIMARY KEY, fields TEXT NOT NULL);
    CREATE TABLE series (
        number INTEGER PRIMARY KEY, first_run INTEGER NOT NULL, last_run INTEGER NOT NULL,
        layout INTEGER NOT NULL, node TEXT, kind TEXT NOT NULL, name TEXT, id TEXT, serial TEXT, address TEXT);
    CREATE TABLE readings (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, series INTEGER NOT NULL, readings TEXT NOT NULL,
        PRIMARY KEY (run, series)) WITHOUT ROWID;
    CREATE VIEW series_fields AS
        SELECT series.*, kind || '.' || item.value AS field, item.key AS position,
            CASE item.value WHEN 'id' THEN series.id WHEN 'serial' THEN serial WHEN 'address' THEN address END AS fixed
        FROM series CROSS JOIN layouts ON layouts.id = layout CROSS JOIN json_each(layouts.fields) AS item;
    CREATE VIEW measurements AS
        SELECT seq AS run, runs.id AS run_id, runbook, started, node, kind, name, s.id, serial, address, field,
            coalesce(json_extract(readings, '$[' || position || ']'), fixed) AS value
        FROM series_fields AS s CROSS JOIN runs CROSS JOIN readings ON readings.run = seq AND series = number;
    CREATE VIEW latest_measurements AS
        SELECT seq AS run, runs.id AS run_id, runbook, started, node, kind, name, s.id, serial, address, field,
            coalesce(json_extract(readings, '$[' || position || ']'), fixed) AS value
        FROM (
            SELECT max(last_run) AS newest, number, node, kind, name, id, serial, address, field, position, fixed
            FROM series_fields GROUP BY field, node, kind, name
        ) AS s CROSS JOIN runs ON seq = newest CROSS JOIN readings ON readings.run = seq AND series = number
"""

SCRIPTS = (FORMAT_1, FORMAT_2)
