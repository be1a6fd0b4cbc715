// Draws every view, wide and narrow, light and dark, into the folder that is its argument.

import { join } from "node:path";
import { test } from "node:test";
import { tour } from "./tour.js";

const SIZES = { wide: { width: 1180, height: 860 }, narrow: { width: 390, height: 800 } };

async function draw(page, name) {
  for (const [size, viewport] of Object.entries(SIZES)) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      await page.evaluate(() => scrollTo(0, 0));
      const path = join(process.argv[2], `${name}-${size}-${colorScheme}.png`);
      await page.screenshot({ path, fullPage: true });
    }
  }
}

test("every view", (t) => tour(t, draw));
