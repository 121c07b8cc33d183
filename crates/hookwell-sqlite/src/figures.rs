use hookwell::store::{Figure, FigureKind};
use rusqlite::{Connection, Result};

use crate::rows::{self, after, integer};

pub(crate) fn add(db: &Connection, now: i64, figures: &[Figure]) -> Result<()> {
    db.prepare_cached("DELETE FROM figures WHERE expires_at <= ?")?.execute([now])?;
    let mut combine = db.prepare_cached(
        "INSERT INTO figures VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET value = iif(kind = 'total', value + ?3, max(value, ?3)), expires_at = ?4",
    )?;
    for figure in figures {
        combine.execute((
            figure.kind.as_str(),
            &figure.name,
            integer(figure.value),
            after(now, figure.lifetime),
        ))?;
    }
    Ok(())
}

pub(crate) fn read(db: &Connection, kind: FigureKind) -> Result<Vec<(String, u64)>> {
    db.prepare_cached("SELECT name, value FROM figures WHERE kind = ?")?
        .query_map([kind.as_str()], |row| Ok((row.get("name")?, rows::unsigned(row, "value")?)))?
        .collect()
}
