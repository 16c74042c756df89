"""The Jinja2 template of report.html.

It is in a Python file because the ServerApp writes the report, and Flower's app bundle refuses
.html and .jinja files. `page.py` says which names and filters it can use.
"""

MACROS = """\
{# A section, which is left out if it has nothing to show. #}
{% macro section(title) %}
  {% set body = caller() %}
  {% if body | trim %}
    <section><h2>{{ title }}</h2>{{ body }}</section>
  {% endif %}
{% endmacro %}

{# A table around the caller's rows. Its first `text` columns are flush left.
   With more than 25 rows it scrolls, and can be filtered. #}
{% macro table(header, text=1) %}
  {% set body = caller() %}
  {% set rows = body.count("</tr>") %}
  <div>
  {% if rows > 25 %}
    <input type="search" placeholder="Filter {{ rows }} rows" aria-label="Filter {{ rows }} rows">
  {% endif %}
  <div class="{{ 'long' if rows > 25 else 'wide' }}"><table class="text-{{ text }}">
  <thead><tr>{% for name in header %}<th scope="col">{{ name }}</th>{% endfor %}</tr></thead>
  <tbody>{{ body }}</tbody>
  </table></div></div>
{% endmacro %}

{% macro row(cells, chosen=false) -%}
  <tr{% if chosen %} class="chosen"{% endif %}>
  {%- for cell in cells %}<td>{{ cell | number }}</td>{% endfor %}</tr>
{%- endmacro %}

{# A table whose first row is its header. #}
{% macro text_table(rows, text=1) %}
  {% if rows %}
    {% call table(rows[0], text) %}
      {% for cells in rows[1:] %}{{ row(cells) }}{% endfor %}
    {% endcall %}
  {% endif %}
{% endmacro %}

{# A table of a search's candidates, each a mapping with the same keys. #}
{% macro candidates(rows, chosen, text) %}
  {% call table(rows[0] | map("display_name"), text) %}
    {% for cells in rows %}
      <tr{% if loop.index0 == chosen %} class="chosen"{% endif %}>
      {% for cell in cells.values() %}
        <td>{{ "%.4g" | format(cell) if cell is float else cell | number }}</td>
      {% endfor %}
      </tr>
    {% endfor %}
  {% endcall %}
{% endmacro %}

{# Figures side by side where they fit. Those after the first `open` are folded away. #}
{% macro figures(charts, open=none) %}
  {% if charts %}
    <div class="row">{% for chart in charts[:open] %}<figure>{{ chart }}</figure>{% endfor %}</div>
    {% for chart in charts[open:] if open %}
      <details><summary>{{ chart.description }}</summary><figure>{{ chart }}</figure></details>
    {% endfor %}
  {% endif %}
{% endmacro %}

{% macro coloured(text, colour) -%}
  <span style="color: {{ colour }}">{{ text }}</span>
{%- endmacro %}

{% macro site_names(sites) -%}
  {% if sites | length > 16 %}
    <details><summary>{{ sites | listing(4) }}</summary>{{ sites | join(", ") }}</details>
  {%- else %}{{ sites | join(", ") }}{% endif %}
{%- endmacro %}

{% macro bullets(items) %}
  {% if items %}<ul>{% for item in items %}<li>{{ item }}</li>{% endfor %}</ul>{% endif %}
{% endmacro %}

{# One score of every site under every fit. `methods` has the verdicts to mark, if any. #}
{% macro scores_by_site(part, score, methods) %}
  {% set fits, marks = result.fits, {maths.HELPED: "▲ ", maths.HURT: "▼ "} %}
  {% call table(["site", "rows"] + fits | list) %}
    {% for site, own in result.sites.items() %}
      <tr><td>{{ site }}{{ " (held out)" if own.held_out }}{{ " (joined)" if own.joined }}
      {{- " (placed again)" if own.earlier }}</td>
      <td>{{ (own.rows or {}).get(part) | number }}</td>
      {%- for strategy, fit in fits.items() %}
        {% set text = (fit.sites[site][part].get(score) if site in fit.sites else none) | number %}
        {% set gain = methods[strategy].sites.get(site) if strategy in methods else none %}
        {% if gain and gain.verdict in marks -%}
          <td>{{ coloured(marks[gain.verdict] ~ text, style.VERDICT_COLOURS[gain.verdict]) }}</td>
        {%- else -%}
          <td>{{ text }}</td>
        {%- endif %}
      {% endfor %}
      </tr>
    {% endfor %}
  {% endcall %}
{% endmacro %}
"""

PAGE = """\
{% set data, comparison, effects = result.data, result.comparison, result.effects %}
{% set opens_with_forest = result.description and effects and effects.forests %}
{% set about %}
  fedkin
  {%- if result.task and result.strategy != "describe" %} · {{ result.task }}{% endif %}
  {% if data and result.fits and result.task != "clustering" %} of {{ data.target }}{% endif %}
  {% if data %} · {{ data.sites | length | counted("site") }}{% endif %}
  {% if data and data.rows %} · {{ data.rows | counted("row") }}{% endif %}
{% endset %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
{# Whatever a name holds, the page can load nothing and can run only our script. #}
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{{ script_hash }}'">
<title>{{ about }}</title>
<style>
:root { --ink: {{ style.INK }}; --soft: {{ style.SOFT }}; --line: {{ style.LINE }}; }
{{ style.CSS | safe }}
</style>
</head>
<body>
<header>
  <p class="note">{{ about }}</p>
  <h1>{{ sentences[0] }}</h1>
  {% for sentence in sentences[1:] %}<p>{{ sentence }}</p>{% endfor %}
  {% if result.warnings %}
    <p>See {{ result.warnings | length | counted("warning") }} below.</p>
  {% endif %}
</header>
<main>

{% macro table_one() %}
  {{ text_table(formatting.as_text(tables.table_one(result.description, 40) | list), 2) }}
  {% for note in result.description.notes %}<p class="note">{{ note }}</p>{% endfor %}
{% endmacro %}

{% call section("The cohort") %}
  {% if result.description or (data and data.excluded) %}
    {{ text_table(formatting.as_text(tables.cohort(result) | list)) }}
  {% endif %}
  {% if effects and result.description %}
    <details><summary>Table 1, of the rows that were analysed</summary>{{ table_one() }}</details>
  {% elif result.description %}
    {{ table_one() }}
  {% endif %}
  {{ figures(charts.cohort) }}
{% endcall %}

{% call section("The first term") %}
  {% if opens_with_forest %}
    {{ figures(charts.effects[:1]) }}
    <p class="note">
      Each point is a site's estimate from its own rows alone, and a square's area is its weight in
      the random-effects summary. The common effect is the study's result. The prediction interval
      is for the true effect at a further site.
    </p>
  {% endif %}
{% endcall %}

{% call section("Did it help each site?") %}
  {{ figures(charts.gains) }}
  {% if comparison and comparison.methods[comparison.strategy].sites %}
    {% call table(["site", "verdict", result.unit, "gain", "95% interval"], 2) %}
      {% for site, gain in comparison.methods[comparison.strategy].sites.items() %}
        {{ row([site, coloured(gain.verdict, style.VERDICT_COLOURS[gain.verdict]), gain.rows]
               + formatting.gain_cells(gain)) }}
      {% endfor %}
    {% endcall %}
    <p class="note">
      The gain says how much lower a site's {{ comparison.loss | display_name }} is when it learns
      with the others than when it fits a model to its own rows alone.
      {% set margin = comparison.methods[comparison.strategy].margin %}
      {% if margin is not none %}
        A site with few rows borrows from what the other sites show. A change of under
        {{ "{:.2g}%".format(100 * margin) }} counts as no real difference.
      {% endif %}
    </p>
  {% endif %}
{% endcall %}

{% call section("The clusters") %}
  {% set common = result.details.common %}
  {% set sites = {"all sites": {"clusters": common} } if common else result.sites %}
  {% if result.task == "clustering" and sites.values() | selectattr("clusters") | list %}
    {% call table(["site", "cluster", "top words and columns", "rows"], 3) %}
      {% for site, own in sites.items() %}
        {% for cluster in own.clusters %}
          {{ row([site, loop.index0, cluster.top | join(", "), cluster.rows]) }}
        {% endfor %}
      {% endfor %}
    {% endcall %}
  {% endif %}
{% endcall %}

{% call section("Effects") %}
  {% if effects and formatting.common_effects(effects) %}
    {{ text_table(formatting.effects_table(effects)) }}
    <p class="note">
      These effects come from the {{ effects.strategy }} model. For a numeric column, the effect is
      that of an increase by one unit. {{ effects.notes | join(" ") }}
      {% if effects.strategy == "mixed" and effects.ratio %}
        The SD is that of the log {{ effects.ratio | display_name }}.
      {% endif %}
    </p>
    {{ bullets(effects.warnings) }}
    {% if effects.tests and result.description %}
      {% call table(["term", "test", "statistic", "df", "p"], 2) %}
        {% for x in effects.tests %}
          {{ row([x.term, x.test, x.statistic, x.df, formatting.format_p(x.p_value)]) }}
        {% endfor %}
      {% endcall %}
    {% endif %}
  {% endif %}
  {{ figures(charts.splines) }}
  {{ figures(charts.effects[1:] if opens_with_forest else charts.effects, open=2) }}
{% endcall %}

{% call section("Methods") %}
  {% if effects and effects.methods %}<p>{{ effects.methods }}</p>{% endif %}
{% endcall %}

{% call section("Scores") %}
  {% for part in result.parts %}
    {% set rows = formatting.ROWS[part] %}
    {% set names = result[part] | select("eq", result.headline) | list
                   + result[part] | reject("in", [result.headline, "mse"]) | sort %}
    {% set header = ["strategy"] + names | map("display_name") | list %}
    {% set methods = comparison.methods
                     if comparison and part == "test" and not comparison.folds else {} %}

    <h3>Mean over the sites, on {{ rows }}</h3>
    {% call table(header + (["gain", "95% interval", "helped", "hurt"] if methods else [])) %}
      {% for strategy, fit in result.fits.items() %}
        <tr{% if loop.first and not loop.last %} class="chosen"{% endif %}><td>{{ strategy }}</td>
        {% for name in names %}<td>{{ fit[part].get(name) | number }}</td>{% endfor %}
        {% if strategy in methods %}
          {% set gains = methods[strategy] %}
          {% for cell in formatting.gain_cells(gains.headline) %}<td>{{ cell }}</td>{% endfor %}
          <td>{{ gains.sites_with(maths.HELPED) | length }}</td>
          <td>{{ gains.sites_with(maths.HURT) | length }}</td>
        {% elif methods %}
          <td colspan="4"></td>
        {% endif %}
        </tr>
      {% endfor %}
    {% endcall %}
    {% for name in names if part == "test" and result.test_undefined.get(name) %}
      <p class="note">
        {{ name | display_name }} is undefined (-) at
        {{ result.test_undefined[name] | counted("site") }}, which the mean leaves out. Such a site
        has no test rows, or they all have the same target.
      </p>
    {% endfor %}

    {% if part == "test" and result.test_held_out %}
      <h3>Mean over the held-out sites</h3>
      {% call table(header) %}
        {% for strategy, fit in result.fits.items() %}
          <tr><td>{{ strategy }}</td>
          {% for name in names %}<td>{{ fit.test_held_out.get(name) | number }}</td>{% endfor %}
          </tr>
        {% endfor %}
      {% endcall %}
    {% endif %}

    {% for name in names if not result.summed %}
      {% set title = "Each site's " ~ name | display_name ~ " on " ~ rows %}
      {% if name == result.headline %}
        <h3>{{ title }}</h3>
        {{ scores_by_site(part, name, methods) }}
        {% if methods %}
          <p class="note">
            {{ "Higher" if name == "concordance" else "Lower" }} is better. ▲ marks a method that
            helped the site, and ▼ one that hurt it.
          </p>
        {% endif %}
      {% else %}
        <details><summary>{{ title }}</summary>{{ scores_by_site(part, name, {}) }}</details>
      {% endif %}
    {% endfor %}
  {% endfor %}
  {{ figures(charts.scores) }}
  {% if result.parts and not result.description %}
    {% set costs = result.costs %}
    {% if comparison and comparison.folds and comparison.methods | length > 1 %}
      <h3>Each method's gain over learning alone, by cross-validation on all rows</h3>
      {% call table(["strategy", "gain", "95% interval", "helped", "hurt"]) %}
        {% for strategy, gains in comparison.methods.items() %}
          {% set helped, hurt = gains.sites_with(maths.HELPED), gains.sites_with(maths.HURT) %}
          {{ row([strategy] + formatting.gain_cells(gains.headline)
                 + [helped | length, hurt | length]) }}
        {% endfor %}
      {% endcall %}
    {% endif %}
    <h3>What each fit took</h3>
    {% call table(["strategy"] + costs[result.lead] | list) %}
      {% for strategy, cells in costs.items() %}
        {{ row([strategy] + cells.values() | list) }}
      {% endfor %}
    {% endcall %}
    <p class="note">
      The rounds are those of the final training. The exchanges, the sites' replies and the
      megabytes in both directions include the strategy's searches.
      {% if "ARI" in costs[result.lead] %}
        ARI is the adjusted Rand index of its groups against the true ones.
      {% endif %}
    </p>
  {% endif %}
{% endcall %}

{% include "external" %}

{% call section("Calibration") %}
  {% if result.calibration and data %}
    {% set part = result.parts[0] %}
    <p class="note">
      The {{ formatting.ROWS[part] }} of all sites are put into bins by the probability that
      {{ result.lead }} gives to
      {{ data.classes[1:] | listing if data.classes | length == 2 else "the likeliest class" }}.
      A well calibrated model lies on the diagonal. The sites' mean Brier score, which is the
      squared error of the probabilities, is {{ result[part].get("brier") | number }}.
    </p>
    {{ figures(charts.calibration) }}
    <details><summary>The bins</summary>
    {% call table(["rows", "predicted", "observed"], 0) %}
      {% for rows, predicted, observed in result.calibration %}
        {{ row([rows | round | int, predicted, observed]) }}
      {% endfor %}
    {% endcall %}
    </details>
  {% endif %}
{% endcall %}

{% call section("Who learns with whom") %}
  {% if data and result.grouping %}
    {% set fit = result.fits[result.grouping] %}
    {% set colours = group_colours(fit) %}
    <p class="note">
      These are the groups that {{ result.grouping }} found.
      {% if fit.details.edges %}
        Each site has its own model. A line joins two sites whose models are pulled towards each
        other, and a darker line pulls harder. The sites of one group could share a model.
      {% endif %}
      {% if not fit.details.tested %}
        The sites were grouped without a test of whether they are related.
      {% endif %}
    </p>
    {{ figures(charts.groups) }}
    {% call table(["group", "sites", "size"], 2) %}
      {% for group, sites in fit.groups.items() %}
        {{ row([coloured("● ", colours[group]) ~ group, site_names(sites), sites | length]) }}
      {% endfor %}
      {% set apart = fit.sites.items() | selectattr("1.group", "none") | map("first") | list %}
      {% if apart %}
        {{ row([coloured("● ", style.GREY) ~ "none", site_names(apart), apart | length]) }}
      {% endif %}
    {% endcall %}
  {% endif %}
{% endcall %}

{% call section("The graph's connected components") %}
  {% if result.graph_parts %}
    <p class="note">
      GTVMin's graph falls into {{ result.graph_parts | length }} parts that no edge joins. The
      penalty couples only the models within a part.
    </p>
    {% call table(["sites", "size"]) %}
      {% for sites in result.graph_parts %}
        {{ row([site_names(sites), sites | length]) }}
      {% endfor %}
    {% endcall %}
  {% endif %}
{% endcall %}

{% call section("Convergence") %}
  {% if result.fits and not result.description %}
    <p>
    {% for name, fit in result.fits.items() %}
      {{ name }} {{ "converged in" if fit.converged else "stopped after" }}
      {{ fit.rounds | counted("round") }}{{ "." if loop.last else ";" }}
    {% endfor %}
    </p>
  {% endif %}
  {% if charts.convergence and not result.description %}
    <p class="note">Each line should fall or level off as its fit converges.</p>
    {{ figures(charts.convergence) }}
  {% endif %}
{% endcall %}

{% call section("The evidence for each choice") %}
  {% if result.auto and result.auto.rows %}
    {% set auto = result.auto %}
    {% macro methods(tried) %}
      {% call table(["strategy", "settings", "validation loss"], 2) %}
        {% for one in tried %}
          {% set loss = none if one.validation_loss is none else "%.4g" % one.validation_loss %}
          {{ row([one.strategy, one.settings | as_words, loss], chosen=loop.first) }}
        {% endfor %}
      {% endcall %}
    {% endmacro %}
    {% set best = auto.evidence | unique(true, "strategy") | list %}
    <h3>The method</h3>
    <p class="note">
      The run chose {{ ({"strategy": auto.strategy} | as_words) }} {{ auto.settings | as_words }}.
      Each method is shown with its best settings. They were compared by the sites'
      {{ result.family.headline | display_name }} on {{ auto.rows | counted("validation row") }}
      in {{ auto.folds | counted("fold") }}, and no test row was used.
      {% if "mixed" in best | map(attribute="strategy") %}
        A mixed model is preferred if its loss is within one standard error of the lowest.
      {% endif %}
    </p>
    {{ methods(best) }}
    {% if auto.evidence != best %}
      <details><summary>All candidates</summary>{{ methods(auto.evidence) }}</details>
    {% endif %}
  {% endif %}

  {% set beside_tables = [] %}
  {% for name, fit in result.fits.items() %}
    {% set details = fit.details %}
    {% if name == "mixed" and details.between_sites %}
      <h3>mixed: how much each coefficient varies between sites</h3>
      <p class="note">
        The standard deviations are in the target's units, or on the log scale, per unit of the
        input.
      </p>
      {% call table(["input", "standard deviation"]) %}
        {% for cells in details.between_sites.items() %}{{ row(cells) }}{% endfor %}
      {% endcall %}
    {% endif %}
    {% if details.choice %}
      <h3>{{ name }}: {{ details.choice.text }}</h3>
      <p class="note">{{ details.choice.reading }}</p>
      <div class="row">
        {{ candidates(details.evidence, details.choice.row, 0) }}
        {% for chart in charts.selection if chart.name == "search " ~ name %}
          <figure>{{ chart }}</figure>
          {% do beside_tables.append(chart) %}
        {% endfor %}
      </div>
      {% for note in details.notes %}<p class="note">{{ note }}</p>{% endfor %}
    {% endif %}
  {% endfor %}
  {{ figures(charts.selection | reject("in", beside_tables) | list) }}
{% endcall %}

{% call section("The most influential inputs") %}
  {% if result.top_inputs | selectattr("towards") | list %}
    <p class="note">
      These inputs have the largest weights in each group's mean model, the largest first. They do
      not show causes.
    </p>
    {% call table(["group", "towards", "top words and columns"], 3) %}
      {% for top in result.top_inputs %}
        {% for end, inputs in top.towards.items() %}
          {{ row(["all" if top.group is none else top.group, end, inputs | join(", ")]) }}
        {% endfor %}
      {% endfor %}
    {% endcall %}
  {% endif %}
{% endcall %}

{% call section("The rules") %}
  {% if result.rules %}
    {% set scale = {"classification": "the log-odds of ", "count": "the log rate of ",
                    "survival": "the log hazard of "}.get(result.task, "") %}
    {% set header = ["where"] %}
    {% for name in result.rules[0].adds %}
      {% do header.append("added to " ~ scale ~ name) %}
    {% endfor %}
    <p class="note">
      A prediction is a linear part plus the weights of all the rules that hold for the row. A ramp
      ("rises from A to B") goes from 0 to 1, and "and" multiplies. The weights here are those of
      the sites' mean model. Rules overlap, so one weight alone is not an effect.
    </p>
    {% call table(header) %}
      {% for rule in result.rules %}{{ row([rule.rule] + rule.adds.values() | list) }}{% endfor %}
    {% endcall %}
  {% endif %}
{% endcall %}

{% call section("Warnings") %}
  {{ bullets(result.warnings[:10]) }}
  {% if result.warnings[10:] %}
    <details><summary>{{ result.warnings[10:] | length }} more</summary>
    {{ bullets(result.warnings[10:]) }}
    </details>
  {% endif %}
{% endcall %}

{% call section("What was read") %}
  {% if data %}
    {% call table(["site", "read as", "SHA-256 of its cells", "rows"], 3) %}
      {% for name, site in data.sites.items() %}
        {{ row([name, site.form, site.digest[:16], site.rows]) }}
      {% endfor %}
    {% endcall %}
    {% call table(["column", "kind", "inputs"], 2) %}
      {% for name, column in data.columns.items() %}
        {{ row([name, column.kind, column.inputs]) }}
      {% endfor %}
      {% for name, reason in data.left_out.items() %}
        {{ row([name, "left out: " ~ reason, 0]) }}
      {% endfor %}
    {% endcall %}
  {% endif %}
{% endcall %}

{% call section("Settings and versions") %}
  {% if result.settings %}
    {% call table(["setting", "value"], 2) %}
      {% for name, value in result.settings.items()
         if name == "strategy" or value | string != defaults.get(name) | string %}
        {{ row([name, value | string]) }}
      {% endfor %}
    {% endcall %}
    <details><summary>All settings</summary>
    {% call table(["setting", "value"], 2) %}
      {% for name, value in result.settings.items() %}{{ row([name, value | string]) }}{% endfor %}
    {% endcall %}
    </details>
  {% endif %}
  <p class="note">{{ result.versions.items() | map("join", " ") | join(", ") }}</p>
{% endcall %}

</main>
<script>{{ style.SCRIPT | safe }}</script>
</body>
</html>
"""
