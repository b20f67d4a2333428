import { readdir } from 'node:fs/promises';
import { basename } from 'node:path';
import { HttpError } from '../http/errors.js';
import { beginStreaming, send, TEXT, writeChunk } from '../http/respond.js';
import type { PlainCall } from '../http/route.js';
import { pinWithin } from './confined-path.js';
import { LogFile } from './log-file.js';

/** A file under `root` as it is now, or a directory as a page of links. */
export async function serveSystemLog(
  call: PlainCall,
  root: string,
  stallTimeoutMs: number,
): Promise<void> {
  const {
    scope,
    request,
    response,
    query,
    parameters: { rest = '' },
  } = call;
  if (query.has('query')) {
    throw new HttpError(400, 'Caulk does not support log queries: name a file, or use journalctl');
  }
  if (rest.includes('\0')) throw new HttpError(400, 'the path has a NUL character');
  const { path, stats } = await pinWithin(scope, root, rest);
  if (stats.isDirectory()) {
    const [asked = ''] = (request.url ?? '').split('?', 1);
    // The links are relative, so that they work through the API server's proxy.
    if (asked.endsWith('/')) send(response, 'text/html; charset=utf-8', await listingOf(path));
    else response.writeHead(301, { Location: `./${basename(asked)}/` }).end();
    return;
  }
  const file = stats.isFile() ? await LogFile.open(scope, path) : undefined;
  if (!file) throw new HttpError(403, 'only files and directories are served');
  beginStreaming(response, TEXT);
  // By what is sent, as a file that is truncated meanwhile is read from its start again.
  for (let left = file.sizeAtOpen; left > 0;) {
    const bytes = await file.read(file.position + left);
    if (bytes.length === 0) break;
    left -= bytes.length;
    await writeChunk(scope, response, bytes, stallTimeoutMs);
  }
  response.end();
}

async function listingOf(directory: string): Promise<string> {
  const entries = await readdir(directory, { withFileTypes: true });
  const links = entries
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map((entry) => {
      const end = entry.isDirectory() ? '/' : '';
      const shown = entry.name.replace(/[<>&"'\p{Cc}]/gu, (sign) => `&#${sign.charCodeAt(0)};`);
      return `<a href="${encodeURIComponent(entry.name)}${end}">${shown}${end}</a>\n`;
    });
  return `<!doctype html>\n<pre>\n${links.join('')}</pre>\n`;
}
