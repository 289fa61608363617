// The kubeconfig, read as kubectl reads it. Code outside this folder imports only this file.
export { type ConfigOptions, loadConfig } from "./config.ts";
export { CredentialSource, type Credentials } from "./credentials.ts";
export { hostOf } from "./proxy.ts";
