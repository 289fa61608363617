// npm runs this after it has installed the checkout, and before it packs it.

// For a git URL, npm would build the package in a folder that it then deletes, and leave only a link to that.
const { npm_config_global, npm_config_install_links, _PACOTE_NO_PREPARE_: gitUrls } = process.env;
if (gitUrls && npm_config_global === "true" && npm_config_install_links !== "true") {
  const url = gitUrls.split("\n").at(-1);
  console.error(`npm needs one more flag for a git URL. Run: npm install --global --install-links '${url}'`);
  process.exit(1);
}

process.argv.splice(2, 0, "scripts/build.js");
await import("./with-deps.js");
