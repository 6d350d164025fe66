// The page of `cdnet serve`.

import { openPage } from "./page.js";
import { diagnose } from "./server.js";

openPage(diagnose);
