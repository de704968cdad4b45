<script>
  let { text } = $props();
</script>

<p>{text}</p>
