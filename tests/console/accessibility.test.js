// axe finds no fault in any view.

import { test } from "node:test";
import { checkAccessibility } from "./harness.js";
import { tour } from "./tour.js";

test("every view is accessible, in light and in dark", (t) => tour(t, checkAccessibility));
