BEGIN TRANSACTION;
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
INSERT INTO "agents" VALUES('owner',0,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL);
INSERT INTO "agents" VALUES('phone',1,NULL,NULL,NULL,1798900097,1,NULL,NULL,NULL);
CREATE TABLE anchors (
    repo TEXT NOT NULL,
    digest TEXT NOT NULL,
    worktree TEXT,
    data TEXT NOT NULL,
    UNIQUE (repo, digest)
);
INSERT INTO "anchors" VALUES('/ROOT/kiln','308ff471',NULL,'{"commit":null,"tree":null,"dirty":{"pots.txt":["6369fc73db97ebf816d4073539c7a1e27f7b83ae"]},"forced":[],"nested":{}}');
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    data TEXT NOT NULL
);
INSERT INTO "calls" VALUES(1,'{"at":"2027-01-02T14:28:17Z","who":"token phone","call":"/notify","repo":null,"ok":true}');
CREATE TABLE grants (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO "grants" VALUES('phone','{"name":"phone","rights":{"scopes":["board"],"repos":null,"agent":"phone"},"oauth":null,"secrets":[{"hash":"60e5fba86a8ed415e86017f0672be01979721b6407ebc8e4b70c1f485a1c9ac2","is_refresh":false,"expires":null}],"created":"2027-01-02T14:28:17Z","last_used":"2027-01-02T14:28:17Z"}');
CREATE TABLE jobs (
    id TEXT NOT NULL UNIQUE,
    settled INTEGER NOT NULL,
    remote_day TEXT,
    data TEXT NOT NULL
);
INSERT INTO "jobs" VALUES('8f05a429',1,NULL,'{"job":{"id":"8f05a429","kind":"consult","repo":"kiln","state":"done","prompt":"What is it?","from":"the command line","created":"2027-01-02T14:28:17Z","progress":null,"answer":"It fires pots.","failure":null,"error":null,"branch":null,"pull_request":null,"model":"claude","turns":0,"cost_usd":0.0,"duration_ms":31},"path":"/ROOT/kiln","is_remote":false,"is_seen":false,"work":{"Consult":{"folder":"/ROOT/kiln","web":false}}}');
INSERT INTO "jobs" VALUES('e2e9edb1',1,NULL,'{"job":{"id":"e2e9edb1","kind":"run","repo":"kiln","state":"done","prompt":"Do nothing","from":"the command line","created":"2027-01-02T14:28:17Z","progress":null,"answer":"It fires pots.","failure":null,"error":null,"branch":null,"pull_request":null,"model":"claude","turns":0,"cost_usd":0.0,"duration_ms":385},"path":"/ROOT/kiln","is_remote":false,"is_seen":true,"work":{"Run":{"engine":"claude","request":null,"guidance":[],"takes_guidance":false,"is_claimed":false,"plan":{"branch":"shellphone/e2e9edb1","default_branch":"master","start":"02ab372f5b2089218a216cc506815e6f1f70eea2","title":"Do nothing"},"holds_unpushed_work":false}}}');
CREATE TABLE mail (
    message INTEGER NOT NULL,
    agent TEXT NOT NULL,
    read INTEGER,
    PRIMARY KEY (message, agent)
) WITHOUT ROWID;
INSERT INTO "mail" VALUES(1,'phone',NULL);
INSERT INTO "mail" VALUES(2,'owner',NULL);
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
INSERT INTO "messages" VALUES(1,'owner','phone','message',1798900097,'the command line',NULL,'Unread mail');
INSERT INTO "messages" VALUES(2,'phone','owner','message',1798900097,'a connector (token phone)',NULL,'Hello');
CREATE TABLE polls (
    repository TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE receipts (
    repo TEXT NOT NULL,
    id TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (repo, id)
) WITHOUT ROWID;
INSERT INTO "receipts" VALUES('/ROOT/kiln','75f2b6','{"id":"75f2b6","queued":{"hash":"e24c463f6dec5d91360e0481c3707c53","from":"the command line","at":"2027-01-02T14:28:16Z","request_id":null,"branch":null,"session":null,"process":null},"shown":null,"given":null,"closed":true}');
INSERT INTO "receipts" VALUES('/ROOT/kiln','95c687','{"id":"95c687","queued":{"hash":"a8208d502753034db541ee8ae29a2e9e","from":"the command line","at":"2027-01-02T14:28:17Z","request_id":null,"branch":null,"session":null,"process":null},"shown":null,"given":{"session":"s","at":"2027-01-02T14:28:17Z","hash":"a8208d502753034db541ee8ae29a2e9e","dormant":false},"closed":false}');
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO "sessions" VALUES('s','{"id":"s","repo":"/ROOT/kiln","worktree":null,"process":null,"inbox":null,"attended":true,"state":"working","since":"2027-01-02T14:28:17Z","seen":"2027-01-02T14:28:17Z","tool":null,"turn":{"without_person":false,"prolonged":false,"continuations":0,"asked_about":null},"scheduled":[],"withdrawn":[],"wakes":0}');
CREATE INDEX messages_by_pair ON messages (sender, recipient);
CREATE UNIQUE INDEX messages_by_request ON messages (sender, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX unread_mail ON mail (agent, message) WHERE read IS NULL;
COMMIT;
PRAGMA user_version = 1;
