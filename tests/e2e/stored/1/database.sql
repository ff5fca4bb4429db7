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
INSERT INTO "agents" VALUES('phone',1,NULL,NULL,NULL,1798900942,1,NULL,NULL,NULL);
CREATE TABLE anchors (
    repo TEXT NOT NULL,
    digest TEXT NOT NULL,
    worktree TEXT,
    data TEXT NOT NULL,
    UNIQUE (repo, digest)
);
INSERT INTO "anchors" VALUES('/ROOT/kiln','9b47e2ac',NULL,'{"commit":null,"tree":null,"dirty":{"pots.txt":["6369fc73db97ebf816d4073539c7a1e27f7b83ae"]},"forced":[],"nested":{}}');
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    data TEXT NOT NULL
);
INSERT INTO "calls" VALUES(1,'{"at":"2027-01-02T14:42:22Z","who":"token phone","call":"/notify","repo":null,"ok":true}');
CREATE TABLE grants (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO "grants" VALUES('phone','{"name":"phone","rights":{"scopes":["board"],"repos":null,"agent":"phone"},"oauth":null,"secrets":[{"hash":"a6e9d3580a6404981a39574a8b8140df1ca427a4aa8d291112aa6f83a8da8d1b","is_refresh":false,"expires":null}],"created":"2027-01-02T14:42:22Z","last_used":"2027-01-02T14:42:22Z"}');
CREATE TABLE jobs (
    id TEXT NOT NULL UNIQUE,
    settled INTEGER NOT NULL,
    remote_day TEXT,
    data TEXT NOT NULL
);
INSERT INTO "jobs" VALUES('cbe64016',1,NULL,'{"job":{"id":"cbe64016","kind":"consult","repo":"kiln","state":"done","prompt":"What is it?","from":"the command line","created":"2027-01-02T14:42:22Z","progress":null,"answer":"It fires pots.","failure":null,"error":null,"branch":null,"pull_request":null,"model":"claude","turns":0,"cost_usd":0.0,"duration_ms":12},"path":"/ROOT/kiln","is_remote":false,"is_seen":true,"work":{"Consult":{"folder":"/ROOT/kiln","web":false}}}');
INSERT INTO "jobs" VALUES('bf4f6b9c',1,NULL,'{"job":{"id":"bf4f6b9c","kind":"run","repo":"kiln","state":"done","prompt":"Do nothing","from":"the command line","created":"2027-01-02T14:42:22Z","progress":null,"answer":"It fires pots.","failure":null,"error":null,"branch":null,"pull_request":null,"model":"claude","turns":0,"cost_usd":0.0,"duration_ms":113},"path":"/ROOT/kiln","is_remote":false,"is_seen":true,"work":{"Run":{"engine":"claude","request":null,"guidance":[],"takes_guidance":false,"is_claimed":false,"plan":{"branch":"shellphone/bf4f6b9c","default_branch":"master","start":"48f1178999a786df082de4cc7b96f1c061ec4d1e","title":"Do nothing"},"holds_unpushed_work":false}}}');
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
INSERT INTO "messages" VALUES(1,'owner','phone','message',1798900942,'the command line',NULL,'Unread mail');
INSERT INTO "messages" VALUES(2,'phone','owner','message',1798900942,'a connector (token phone)',NULL,'Hello');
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
INSERT INTO "receipts" VALUES('/ROOT/kiln','892ed6','{"id":"892ed6","queued":{"hash":"a8208d502753034db541ee8ae29a2e9e","from":"the command line","at":"2027-01-02T14:42:22Z","request_id":null,"branch":null,"session":null,"process":null},"shown":null,"given":{"session":"s","at":"2027-01-02T14:42:22Z","hash":"a8208d502753034db541ee8ae29a2e9e","dormant":false},"closed":false}');
INSERT INTO "receipts" VALUES('/ROOT/kiln','c1bdec','{"id":"c1bdec","queued":{"hash":"e24c463f6dec5d91360e0481c3707c53","from":"the command line","at":"2027-01-02T14:42:22Z","request_id":null,"branch":null,"session":null,"process":null},"shown":null,"given":null,"closed":true}');
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    data TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO "sessions" VALUES('s','{"id":"s","repo":"/ROOT/kiln","worktree":null,"process":null,"inbox":null,"attended":true,"state":"working","since":"2027-01-02T14:42:22Z","seen":"2027-01-02T14:42:22Z","tool":null,"turn":{"without_person":false,"prolonged":false,"continuations":0,"asked_about":null},"scheduled":[],"withdrawn":[],"wakes":0}');
CREATE INDEX messages_by_pair ON messages (sender, recipient);
CREATE UNIQUE INDEX messages_by_request ON messages (sender, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX unread_mail ON mail (agent, message) WHERE read IS NULL;
COMMIT;
PRAGMA user_version = 1;
