//! For any repository and any edits, running a command elsewhere and applying its changes leaves the tree
//! that running it in place would, or refuses by name and changes nothing.
//!
//! `SEEDS=100..200` plays other cases than the usual ones.

mod case;

#[test]
fn running_elsewhere_and_applying_leaves_the_tree_that_running_in_place_would() {
    case::play_all(0..24, false);
}
