//! Tables of the functions of NVIDIA's libraries.

/// Declares a table of a library's functions, each of which returns a status code. The `optional` ones are missing
/// from its older versions.
macro_rules! functions {
    ($table:ident {
        $(fn $name:ident($($argument:ty),*);)*
        $(optional fn $optional:ident($($optional_argument:ty),*);)*
    }) => {
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> i32,)*
            $(pub $optional: Option<unsafe extern "C" fn($($optional_argument),*) -> i32>,)*
            _library: libloading::Library,
        }

        impl $table {
            fn from_library(library: libloading::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of NVIDIA's header, and the table keeps the library loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($optional: library.get(stringify!($optional).as_bytes()).ok().map(|found| *found),)*
                        _library: library,
                    })
                }
            }
        }
    };
}
pub(crate) use functions;
