import { readFile, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { parseSettings, readSettingsText, TextError } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import { type ExecConfig, readExecConfig } from './exec-config.js';
import { checkToken, type Fields, textOf } from './fields.js';
import { parseProxy } from './proxy.js';

const MAX_FILE_BYTES = 1024 * 1024;
const UNSUPPORTED = ['auth-provider', 'username', 'as'];

/** Where an API server is, and who to be there. Certificates and the key are PEM. */
export interface Access {
  server: string;
  serverName?: string | undefined;
  insecure?: boolean | undefined;
  ca?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  token?: string | undefined;
  /** Only where there is neither a token nor a certificate. */
  exec?: ExecConfig | undefined;
  /** Without it, the environment says whether there is a proxy. */
  proxyUrl?: string | undefined;
  /** What it was read from. It is read again when one of these changes. */
  files: string[];
}

/** The current context of a kubeconfig. Errors never quote the file, which holds secrets. */
export async function readKubeconfig(path: string): Promise<Access> {
  try {
    return await readAccess(path);
  } catch (error) {
    throw new Error(`cannot use the kubeconfig ${path}: ${messageOf(error)}`, { cause: error });
  }
}

async function readSmallFile(path: string): Promise<string> {
  const found = await stat(path);
  if (!found.isFile() || found.size > MAX_FILE_BYTES) {
    throw new Error(`${path} must be a file of at most 1 MiB`);
  }
  const bytes = await readFile(path);
  try {
    return readSettingsText(bytes);
  } catch (cause) {
    if (!(cause instanceof TextError)) throw cause;
    throw new Error(`line ${cause.line ?? 1} of ${path} ${cause.message}`, { cause });
  }
}

function entryOf(config: Fields, kind: string, name: string | undefined): Fields {
  const list = config[`${kind}s`];
  const entries = (Array.isArray(list) ? list : []).map((entry) => Object(entry) as Fields);
  const entry = entries.find((each) => each.name === name);
  if (!entry) throw new Error(`it has no ${kind} named ${JSON.stringify(name ?? '')}`);
  return Object(entry[kind]) as Fields;
}

async function readAccess(path: string): Promise<Access> {
  const [document] = parseSettings(await readSmallFile(path));
  const [mistake] = document?.errors ?? [];
  if (mistake) throw new Error(`line ${mistake.linePos?.[0].line ?? 1} is not valid YAML`);
  const config = Object(document?.toJS()) as Fields;
  const contextName = textOf(config, 'current-context');
  if (!contextName) throw new Error('it has no current-context: run kubectl config use-context');
  const context = entryOf(config, 'context', contextName);
  const cluster = entryOf(config, 'cluster', textOf(context, 'cluster'));
  const user = entryOf(config, 'user', textOf(context, 'user'));
  const unsupported = UNSUPPORTED.find((field) => user[field]);
  if (unsupported) {
    throw new Error(
      `${unsupported} is not supported: use a client certificate, a token, a tokenFile or an exec plugin`,
    );
  }
  const server = textOf(cluster, 'server') ?? '';
  if (!server.startsWith('https://') || !URL.canParse(server)) {
    throw new Error("the cluster's server must be an https:// URL");
  }

  const proxyUrl = textOf(cluster, 'proxy-url');
  if (proxyUrl) parseProxy(proxyUrl, 'proxy-url');

  const files = [path];
  const fromFile = async (fields: Fields, name: string): Promise<string | undefined> => {
    const given = textOf(fields, name);
    if (given === undefined) return undefined;
    const file = resolve(dirname(path), given);
    files.push(file);
    return readSmallFile(file);
  };
  const pem = async (fields: Fields, name: string): Promise<string | undefined> => {
    const data = textOf(fields, `${name}-data`);
    return data === undefined ? fromFile(fields, name) : Buffer.from(data, 'base64').toString();
  };
  const access = {
    server,
    proxyUrl,
    serverName: textOf(cluster, 'tls-server-name'),
    insecure: cluster['insecure-skip-tls-verify'] === true,
    ca: await pem(cluster, 'certificate-authority'),
    cert: await pem(user, 'client-certificate'),
    key: await pem(user, 'client-key'),
    token: ((await fromFile(user, 'tokenFile')) ?? textOf(user, 'token'))?.trim(),
    files,
  };
  checkToken(access.token);
  if (!access.cert !== !access.key) throw new Error('client-certificate needs client-key');
  if (!user.exec || access.token || access.cert) return access;
  const exec = readExecConfig(Object(user.exec) as Fields, dirname(path), cluster, access.ca);
  return { ...access, exec };
}
