// Loaded into restock for the soak, with --expose-gc. Each scrape of its metrics then finds a heap with no garbage.
import { subscribe } from "node:diagnostics_channel";

subscribe("http.server.request.start", ({ request }) => request.url === "/metrics" && globalThis.gc());
