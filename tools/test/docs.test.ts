import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import * as contracts from '@caulk/contracts';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { settingsTable } from '../src/docs/settings-table.js';
import { REPOSITORY } from '../src/repository.js';

const read = (path) => readFileSync(join(REPOSITORY, path), 'utf8');
const list = (path, options) =>
  readdirSync(join(REPOSITORY, path), options).map((name) => join(path, name));
const quoted = (text) => [...text.matchAll(/`([^`]+)`/g)].map(([, word]) => word);
const rowsOf = (page) =>
  read(page)
    .split('\n')
    .filter((line) => line.startsWith('| `'))
    .map((line) => line.split('|').slice(1, -1));

test('the table of settings is that of the schema (`vitest run docs -u` rewrites it)', async () => {
  const [prose] = read('docs/configuration.md').split('<!-- prettier-ignore -->');
  await expect(prose + settingsTable()).toMatchFileSnapshot(
    join(REPOSITORY, 'docs/configuration.md'),
  );
});

test('the docs list every lifecycle event with exactly its fields', () => {
  const events = Object.values(contracts).filter((value) => value.payload && value.owner);
  const documented = rowsOf('docs/events.md').map(([name, fields]) => [
    quoted(name)[0],
    quoted(fields).sort(),
  ]);
  expect(Object.fromEntries(documented)).toEqual(
    Object.fromEntries(
      events.map(({ name, payload }) => [name, Object.keys(payload.shape).sort()]),
    ),
  );
});

test('the docs list every metric, and the alerts use only those', () => {
  const sources = [...list('apps'), 'libs/service']
    .flatMap((project) => list(join(project, 'src'), { recursive: true }))
    .filter((file) => file.endsWith('.ts'))
    .map(read)
    .join('\n');
  const namesIn = (text, pattern) => [
    ...new Set([...text.matchAll(pattern)].map(([, name]) => name)),
  ];
  const inCode = namesIn(
    sources,
    /(?:name: '|counter\(\s*'|# HELP )((?:caulk|kubelet|plugin_manager)_\w+)/g,
  );
  const documented = rowsOf('docs/metrics.md').flatMap(([names]) => quoted(names));
  expect(inCode.length).toBeGreaterThan(10);
  expect(documented).toEqual(expect.arrayContaining(inCode));
  expect(inCode).toEqual(
    expect.arrayContaining(documented.filter((name) => name.startsWith('caulk_'))),
  );

  const { rules } = parse(read('deploy/prometheus/alerts.yaml')).groups[0];
  const alertedOn = namesIn(rules.map(({ expr }) => expr).join(' '), /(caulk_\w+)/g);
  expect(alertedOn).toContain('caulk_stuck_scopes');
  expect(inCode).toEqual(expect.arrayContaining(alertedOn));
});

test('every link in the docs leads to a file, and the README links every page', () => {
  const pages = list('docs').filter((page) => page.endsWith('.md'));
  const linksOf = (page) =>
    [...read(page).matchAll(/\]\((?!\w+:|#)([^)#]+)/g)].map(([, link]) =>
      join(dirname(page), link),
    );
  const links = ['README.md', ...pages].flatMap(linksOf);
  expect(links.filter((link) => !existsSync(join(REPOSITORY, link)))).toEqual([]);
  expect(linksOf('README.md')).toEqual(expect.arrayContaining(pages));
});

test('every link to a section leads to a heading', () => {
  const pages = ['README.md', ...list('docs').filter((page) => page.endsWith('.md'))];
  const anchorsOf = (page) =>
    [
      ...read(page)
        .replace(/^```.*?^```/gms, '')
        .matchAll(/^#+ (.*)/gm),
    ].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const links = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\(([^):#]*)#([^)]+)\)/g)].map(([, file, anchor]) => ({
      page,
      to: file ? join(dirname(page), file) : page,
      anchor,
    })),
  );
  expect(links.length).toBeGreaterThan(20);
  expect(links.filter(({ to, anchor }) => !anchorsOf(to).includes(anchor))).toEqual([]);
});
