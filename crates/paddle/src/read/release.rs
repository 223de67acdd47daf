//! Which release of Paddle saved a legacy file.

use std::slice;

use bytes::Bytes;
use umiak_ir::Result;

use super::proto::{self, OpVersionPair, Version};
use crate::limits;

/// An operator, a revision of it, and the oldest release seen to record that. Newest first.
const LANDMARKS: [(&str, i64, (i64, i64)); 4] =
    [("round", 1, (3, 3)), ("cumprod", 1, (3, 0)), ("set_value", 4, (2, 6)), ("lstsq", 1, (2, 4))];

/// A development build of any age calls itself 0. Since 2.0 a file also lists the revisions of all
/// the operators that its build has, and those date it.
pub(super) fn of_legacy(file: &Bytes) -> Result<(i64, i64)> {
    let stated = proto::repeated(file, proto::PROGRAM_VERSION)?.pop().unwrap_or_default();
    let number = proto::decode::<Version>(&stated, limits::FIELDS)?.version;
    if number != 0 {
        return Ok((number / 1_000_000, number / 1000 % 1000));
    }
    proto::check_count(slice::from_ref(file), proto::PROGRAM_OPERATOR_VERSIONS, 1, "list of revisions")?;
    let lists = proto::repeated(file, proto::PROGRAM_OPERATOR_VERSIONS)?;
    proto::check_count(&lists, proto::VERSION_PAIRS, limits::FIELDS, "revisions of operators")?;
    let mut release = (1, 0);
    for pair in proto::repeated(&lists.into_iter().next().unwrap_or_default(), proto::VERSION_PAIRS)? {
        let OpVersionPair { name, version } = proto::decode(&pair, limits::FIELDS)?;
        let revision = version.unwrap_or_default().version;
        let landmark = LANDMARKS.iter().find(|&&(operator, least, _)| operator == name && revision >= least);
        release = release.max(landmark.map_or((2, 0), |&(.., since)| since));
    }
    Ok(release)
}
