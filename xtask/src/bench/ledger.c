// Keeps a ledger in SQLite's memory: inserts, joins, sorts and updates a fixed amount.

#include <stdio.h>

#include "sqlite3.h"

static const char *const ROUND =
    "CREATE TABLE accounts (id INTEGER PRIMARY KEY, name TEXT, balance INTEGER);"
    "CREATE TABLE entries (account INTEGER, amount INTEGER, note TEXT);"
    "CREATE INDEX by_account ON entries (account);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)"
    "  INSERT INTO accounts SELECT i, printf('holder %d', i * 7919 % 2003), 0 FROM n;"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)"
    "  INSERT INTO entries SELECT 1 + i * 31 % 2000, i * 17 % 991, hex(i * i) FROM n;"
    "UPDATE accounts SET balance = (SELECT sum(amount) FROM entries WHERE account = id);"
    "SELECT name, count(*), max(note) FROM accounts JOIN entries ON account = id"
    "  WHERE note LIKE '%33%' GROUP BY name ORDER BY 2;"
    "DELETE FROM entries WHERE amount % 3 = 0;"
    "DROP TABLE accounts; DROP TABLE entries;";

int main(void) {
    sqlite3 *database;
    sqlite3_open(":memory:", &database);
    for (int round = 0; round < 30; round++)
        if (sqlite3_exec(database, ROUND, NULL, NULL, NULL) != SQLITE_OK)
            return fprintf(stderr, "%s\n", sqlite3_errmsg(database)), 1;
    return 0;
}
