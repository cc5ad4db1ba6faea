//! Fields that can be large, read without needing many times their size.

/// Decodes straight out of the request's buffer, so that large input is never copied as text.
pub mod base64_bytes {
    use base64_simd::{Out, STANDARD, forgiving_decode};
    use bytes::Bytes;
    use serde::{Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &Option<Bytes>, serializer: S) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(|bytes| STANDARD.encode_to_string(bytes)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
        deserializer.deserialize_any(Base64)
    }

    struct Base64;

    impl de::Visitor<'_> for Base64 {
        type Value = Option<Bytes>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("base64 text")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        // The forgiving form reads what `base64` prints, line breaks included.
        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            let mut memory = crate::model::bulk::map(text.len()).map_err(E::custom)?;
            let decoded = forgiving_decode(text.as_bytes(), Out::from_slice(&mut memory));
            let length = decoded.map_err(|_| E::custom("not valid base64"))?.len();
            Ok(Some(Bytes::from_owner(memory).slice(..length)))
        }
    }
}

/// An empty string is three bytes of JSON and ten times that in memory, so entries are counted.
pub mod bounded {
    use std::{collections::BTreeMap, fmt};

    use serde::{Deserializer, de};

    const MAX_ENTRIES: usize = 100_000;

    pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
        deserializer.deserialize_any(List)
    }

    pub fn map<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<BTreeMap<String, String>>, D::Error> {
        deserializer.deserialize_any(Map)
    }

    fn collect<T, C: FromIterator<T>, E: de::Error>(
        mut next: impl FnMut() -> Result<Option<T>, E>,
    ) -> Result<Option<C>, E> {
        let entries =
            std::iter::from_fn(|| next().transpose()).take(MAX_ENTRIES).collect::<Result<_, E>>()?;
        match next()? {
            None => Ok(Some(entries)),
            Some(_) => Err(E::custom(format!("more than {MAX_ENTRIES} entries"))),
        }
    }

    struct List;

    impl<'de> de::Visitor<'de> for List {
        type Value = Option<Vec<String>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of strings")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            collect(|| items.next_element::<String>())
        }
    }

    struct Map;

    impl<'de> de::Visitor<'de> for Map {
        type Value = Option<BTreeMap<String, String>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object of strings")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            collect(|| entries.next_entry::<String, String>())
        }
    }
}
