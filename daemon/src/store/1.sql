-- `repo` is the registered path. `data` is JSON.

CREATE TABLE anchors (
    repo TEXT NOT NULL,
    digest TEXT NOT NULL,
    worktree TEXT,
    data TEXT NOT NULL,
    UNIQUE (repo, digest)
);

CREATE TABLE receipts (
    repo TEXT NOT NULL,
    id TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (repo, id)
) WITHOUT ROWID;

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE grants (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    data TEXT NOT NULL
);

-- Times on the board are Unix seconds. A row that is not `registered` only holds mail for its name.
CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    registered INTEGER NOT NULL DEFAULT 0,
    role TEXT,
    workspace TEXT,
    status TEXT,
    last_seen INTEGER,
    unread INTEGER NOT NULL DEFAULT 0,
    handed_first INTEGER,
    handed_last INTEGER,
    wake TEXT
) WITHOUT ROWID;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    type TEXT NOT NULL,
    sent INTEGER NOT NULL,
    via TEXT NOT NULL,
    request_id TEXT,
    body TEXT NOT NULL
);
CREATE INDEX messages_by_pair ON messages (sender, recipient);
CREATE UNIQUE INDEX messages_by_request ON messages (sender, request_id) WHERE request_id IS NOT NULL;

CREATE TABLE mail (
    message INTEGER NOT NULL,
    agent TEXT NOT NULL,
    read INTEGER,
    PRIMARY KEY (message, agent)
) WITHOUT ROWID;
CREATE INDEX unread_mail ON mail (agent, message) WHERE read IS NULL;

-- A job is `settled` once it has ended and no longer waits on the owner.
CREATE TABLE jobs (
    id TEXT NOT NULL UNIQUE,
    settled INTEGER NOT NULL,
    remote_day TEXT,
    data TEXT NOT NULL
);

-- How far the GitHub poller has read, per repository.
CREATE TABLE polls (
    repository TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;
