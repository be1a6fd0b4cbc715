//! The console in the browser. Internal to envlink, with no stable API.
