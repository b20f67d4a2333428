import { type Setting, SETTINGS, variableOf } from '@caulk/service';

const HEADER = ['flag, variable and config field', 'default', 'meaning'];

function showDefault(key: string, value: unknown): string {
  // The machine's own host name has no place in the docs.
  if (value === undefined || key === 'nodeName') return '';
  if (typeof value === 'number' && key.endsWith('Ms')) {
    const [unit, size] = Object.entries({ h: 3_600_000, m: 60_000, s: 1_000 }).find(
      ([, each]) => value >= each && value % each === 0,
    ) ?? ['ms', 1];
    return `\`${value / size}${unit}\``;
  }
  const text = typeof value === 'string' ? value : JSON.stringify(value, bigintsAsText);
  return ['', '[]', '{}'].includes(text) ? '' : `\`${text.replace(/^"(.*)"$/, '$1')}\``;
}

function bigintsAsText(_key: string, value: unknown): unknown {
  return typeof value === 'bigint' ? String(value) : value;
}

/** Every setting as a Markdown table. */
export function settingsTable(): string {
  const rows = (Object.entries(SETTINGS) as [string, Setting<unknown>][]).map(([key, setting]) => {
    const names = [setting.flag && `--${setting.flag}`, variableOf(key), setting.field];
    return [
      names.flatMap((name) => (name ? `\`${name}\`` : [])).join('<br>'),
      showDefault(key, setting.default),
      setting.about.replace(/[*|]/g, '\\$&'),
    ];
  });
  const lines = [HEADER, HEADER.map(() => '---'), ...rows].map((row) => `| ${row.join(' | ')} |`);
  return ['<!-- prettier-ignore -->', ...lines, ''].join('\n');
}
